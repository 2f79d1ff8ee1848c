"""wait_for_turn → prepare_dataset → set_up_cluster → train_model → evaluate_model →
publish_model → clean_up"""

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Completed

from thorflow.distributed.cluster import keep_ranks
from thorflow.distributed.jobs import DatasetRef, EvaluateJob
from thorflow.distributed.plan import plan_run
from thorflow.flows import form
from thorflow.flows.layers import layers
from thorflow.flows.this_run import ThisRun
from thorflow.nodes.roster import check_nodes
from thorflow.recipes.load import load_settings, require_source
from thorflow.settings import Settings
from thorflow.tasks.attempt import attempting, current_attempt
from thorflow.tasks.clean_up import clean_up
from thorflow.tasks.credentials import credentials_of
from thorflow.tasks.evaluate_model import evaluate_model
from thorflow.tasks.find_unchanged import find_unchanged
from thorflow.tasks.prepare_dataset import prepare_dataset
from thorflow.tasks.publish_model import publish_model
from thorflow.tasks.set_up_cluster import set_up_cluster
from thorflow.tasks.stage import log, send_logs_to_prefect
from thorflow.tasks.summary import RunSummary
from thorflow.tasks.train_model import train_model
from thorflow.tasks.wait_for_turn import wait_for_turn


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
) -> RunSummary | State[RunSummary]:
    """Train a model, evaluate it and publish it. An empty parameter keeps the recipe's value.

    Args:
        recipe: The name of a shipped recipe, or the path or URL of a YAML file.
        data_source: Folder, archive, table or URL with the images.
        store: Folder or URL for datasets, checkpoints and models.
        name: Name under which the model is published.
        run_id: Give an earlier run's id to continue it. By default, this flow run's id.
        seed: From 0 up. Decides the first weights, the images' order and their augmentation.
        model_name: ResNet-18 to 152, 20 to 110 for small images, or Wide&Deep for a table.
        optimizer_name: For the parameters that the recipe routes to no other.
        epochs: Passes over the training images, above 0. May be fractional.
        batch_size: Images in a step, over all ranks: from 1 to 1,048,576.
        device: `auto` is Ascend if present, else GPU, else CPU.
        ranks: Processes that train together. From 1 to 4,096, and dividing the batch size.
        overrides: Settings by dotted key, added to the deployment's. The other fields win.
        start_from: `champion` or `latest` of this name, or NAME@VERSION. Classes may differ.
        restart_from: Forget what the run to continue did, from this stage on.
        skip_unchanged: End at once if data, settings and code are those of the last finished run.
        deadline_minutes: Stop with a checkpoint after this long. A retry goes on from there.
        credentials: The name of a block, `secret/NAME` or `aws-credentials/NAME`. Never a secret.
    """
    parameters = dict(locals())
    send_logs_to_prefect()
    this = ThisRun.read()
    if this.was_cancelled():
        return Cancelled(message="It was being cancelled when its worker died.")
    with credentials_of(credentials):  # The recipe may be in the store.
        settings = load_settings(recipe, *layers(parameters, this.deployed))
    require_source(settings)
    settings = settings.model_copy(update={"run_id": settings.run_id or str(this.flow_run.id)})
    deadline = this.deadline(settings.deadline_minutes)
    with credentials_of(settings.credentials), attempting(settings.store, deadline):
        # An absent device should not come to light only after hours of preparation.
        check_nodes(plan := plan_run(settings))
        return _run_stages(settings.for_ranks(plan.ranks), this)


def _run_stages(settings: Settings, this: ThisRun) -> RunSummary | State[RunSummary]:
    log.info("This is run %s. Set run_id to that to continue it after a stop.", settings.run_id)
    # Before the wait, and again after it, which may have taken a night.
    later = this.superseded_by()
    begun = not later and wait_for_turn(settings)
    if later := later or this.superseded_by():
        return Completed(name="Superseded", message=f"The later run {later} is due as well.")

    data = prepare_dataset(require_source(settings), settings.store, settings=settings)
    may_skip = settings.skip_unchanged and not (begun or settings.restart_from)
    if may_skip and (last := find_unchanged(settings, data)):
        message = f"Data, settings and code are unchanged since {last.name}@{last.version}."
        log.info(message)
        return Completed(name="Unchanged", message=message, data=last)

    with keep_ranks(current_attempt().check):
        plan = set_up_cluster(settings, data)
        trained = train_model(settings, data, plan)
        dataset = DatasetRef(store=settings.store, fingerprint=data.fingerprint)
        test = EvaluateJob(
            model=trained.model,
            dataset=dataset,
            kernels=settings.cluster.kernels,
            cache=settings.cluster.cache,
            execution=settings.cluster,
        )
        scores = evaluate_model(test, plan, settings)
        summary = publish_model(settings, data, plan, trained, test, scores)
    current_attempt().deadline = None
    if settings.retention.keep_runs or settings.retention.keep_versions:
        clean_up(settings)
    return summary
