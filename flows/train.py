"""The training flow: its parameters, and then its tasks in their order."""

import os

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Completed

from thorflow.cluster.calls import keep_ranks
from thorflow.cluster.nodes.roster import check_nodes
from thorflow.flows import form
from thorflow.flows.abandoned import watch_over
from thorflow.flows.request import Request
from thorflow.flows.this_run import ThisRun
from thorflow.recipes.load import require_source
from thorflow.records.results import RunSummary
from thorflow.report.settings import describe_settings
from thorflow.settings import Settings
from thorflow.settings.hub import hub_name
from thorflow.storage.folder import Folder
from thorflow.storage.leases import using
from thorflow.tasks.acquire_lock import acquire_lock
from thorflow.tasks.artifacts import show_report
from thorflow.tasks.attempt import attempting, current_attempt
from thorflow.tasks.check_recipe import check_recipe
from thorflow.tasks.choose_network import choose_network
from thorflow.tasks.clean_up import clean_up
from thorflow.tasks.credentials import credentials_of
from thorflow.tasks.evaluate_model import evaluate_model
from thorflow.tasks.find_unchanged import find_unchanged
from thorflow.tasks.log_to_mlflow import TRACKING_VARIABLE, log_to_mlflow
from thorflow.tasks.model_page import show_model
from thorflow.tasks.open_run import open_run
from thorflow.tasks.plan_training import plan_training
from thorflow.tasks.prepare_dataset import prepare_dataset
from thorflow.tasks.publish_model import publish_model
from thorflow.tasks.set_up_cluster import set_up_cluster
from thorflow.tasks.stage import log, send_logs_to_prefect
from thorflow.tasks.summary import final_state
from thorflow.tasks.train_model import train_model
from thorflow.training.jobs import DatasetRef, EvaluateJob
from thorflow.workloads.jobs import plan_run


@flow(persist_result=False)
def train(
    recipe: form.Recipe = "demo",
    data_source: form.DataSource = None,
    store: form.Store = None,
    name: form.Name = None,
    run_id: form.RunId = None,
    seed: form.Seed = None,
    model_name: form.Network = None,
    optimizer_name: form.Optimizer = None,
    epochs: form.Epochs = None,
    batch_size: form.BatchSize = None,
    device: form.Device = None,
    ranks: form.Ranks = None,
    overrides: form.Overrides = None,
    start_from: form.StartFrom = None,
    restart_from: form.RestartFrom = None,
    skip_unchanged: form.SkipUnchanged = None,
    deadline_minutes: form.Deadline = None,
    credentials: form.Credentials = None,
    settings_of: form.SettingsOf = None,
) -> RunSummary | State[RunSummary]:
    """Train a model, evaluate it and publish it. An empty parameter keeps the recipe's value.

    Args:
        recipe: The name of a shipped recipe, or the path or URL of a YAML file.
        data_source: Folder, archive, table or URL with the images.
        store: Folder or URL for datasets, checkpoints and models.
        name: Name under which the model is published.
        run_id: Give an earlier run's id to continue it, with the settings that it began with.
        seed: From 0 up. Decides the first weights, the images' order and their augmentation.
        model_name: A network for images, or Wide&Deep for a table.
        optimizer_name: For the parameters that the recipe routes to no other.
        epochs: Passes over the training images, above 0. May be fractional.
        batch_size: Images in a step, over all ranks: from 1 to 1,048,576.
        device: auto is Ascend if present, else GPU, else CPU.
        ranks: Processes that train together. From 1 to 4,096, and dividing the batch size.
        overrides: JSON, as in {"optimizer.momentum": 0.8}. A field that you change wins over it.
        start_from: hf:OWNER/MODEL, champion or latest of this name, or NAME@VERSION.
        restart_from: Forget what the run to continue did, from this stage on.
        skip_unchanged: End at once if data, settings and code are those of the last finished run.
        deadline_minutes: Stop with a checkpoint after this long. A retry goes on from there.
        credentials: The name of a block, secret/NAME or aws-credentials/NAME. Never a secret.
        settings_of: A flow run whose settings hold, unless changed here. A copy has it filled in.
    """
    parameters = {key: form.typed(value) for key, value in locals().items()}
    send_logs_to_prefect()
    this = ThisRun.read()
    if this.was_cancelled():
        return Cancelled(message="It was being cancelled when its worker died.")
    watch_over(this.flow_run)
    with credentials_of(parameters["credentials"]):  # The recipe may be in the store.
        request = Request.read(parameters, this)
    asked = request.settings
    this.name_after(asked.name)
    deadline = this.deadline(asked.deadline_minutes)
    with credentials_of(asked.credentials), attempting(asked.store, deadline):
        kept = request.kept()
        settings = request.settings_with(kept)
        require_source(settings)
        # An absent device should not come to light only after hours of preparation.
        check_nodes(plan := plan_run(settings))
        settings = settings.for_ranks(plan.ranks)
        show_report(describe_settings(settings, request.recipe), description="Settings")
        with this.recording(request.whole_parameters(kept)):
            return _stages(settings, request.recipe, this)


def _stages(settings: Settings, recipe: str, this: ThisRun) -> RunSummary | State[RunSummary]:
    log.info("This is run %s. Set run_id to that to continue it after a stop.", settings.run_id)
    # Before the wait, and again after it, which may have taken a night.
    later = this.superseded_by()
    begun = not later and acquire_lock(settings)
    if later := later or this.superseded_by():
        return Completed(name="Superseded", message=f"The later run {later} is due as well.")

    automatic = settings.automatic
    options = [settings]
    if not begun:
        train = settings.train
        if automatic or hub_name(train.start_from) or hub_name(train.pretrained):
            options = choose_network(settings)
        for option in options:
            check_recipe(option)
    with keep_ranks(current_attempt().check):
        # Until the run's record says which dataset it needs.
        with using(Folder(settings.store), datasets=True):
            data = prepare_dataset(require_source(settings), settings.store, options[0])
            settings, search = plan_training(options, data)
            if automatic:
                show_report(describe_settings(settings, recipe), description="Settings, worked out")
            may_skip = settings.skip_unchanged and not (begun or settings.restart_from)
            if may_skip and (last := find_unchanged(settings, data, automatic)):
                message = f"Data, settings and code are unchanged since {last.name}@{last.version}."
                log.info(message)
                show_model(settings.store, settings.name, settings.credentials)
                return Completed(name="Unchanged", message=message, data=last)
            open_run(settings, data, search)
        plan = set_up_cluster(settings)
        trained = train_model(settings, data, plan)
        dataset = DatasetRef(store=settings.store, fingerprint=data.fingerprint)
        test = EvaluateJob.after(settings, trained.model, dataset)
        scores = evaluate_model(test, plan, require_source(settings), settings)
        model = trained.model.model_copy(update={"calibration": scores.calibration})
        trained = trained.model_copy(update={"model": model})
        summary = publish_model(settings, recipe, data, plan, trained, test, scores)
    current_attempt().deadline = None
    if settings.retention.keep_runs or settings.retention.keep_versions:
        clean_up(settings)
    show_model(settings.store, settings.name, settings.credentials)
    if os.environ.get(TRACKING_VARIABLE):
        log_to_mlflow(summary)
    return final_state(summary)
