"""What each command does. Prefect is imported only once the arguments are known to be sound."""

from argparse import Namespace
from functools import partial
from typing import cast

from thorflow.cli import classic
from thorflow.cli.definitions import definitions
from thorflow.cli.serve import serve_until_interrupted
from thorflow.cli.server import prefect_api
from thorflow.cli.summaries import Result
from thorflow.cli.terminal import Terminal
from thorflow.data.builtin import absolute_source
from thorflow.data.images import read_image
from thorflow.data.prepare import prepare as prepare_source
from thorflow.distributed import cluster
from thorflow.distributed.jobs import PredictJob
from thorflow.distributed.plan import plan_cluster, plan_run
from thorflow.recipes.load import load_settings, require_source
from thorflow.recipes.parse import parse_assignments
from thorflow.settings import ClusterSettings, Section
from thorflow.store.registry import resolve_model
from thorflow.store.urls import absolute
from thorflow.tabular.prepare import prepare_table
from thorflow.tabular.rows import read_rows


def run(arguments: Namespace, terminal: Terminal) -> Result:
    recipe = classic.recipe(arguments)
    overrides = classic.overrides(arguments) | parse_assignments(arguments.set)
    settings = load_settings(recipe, overrides)
    source, chosen = require_source(settings), settings.cluster
    if arguments.do_train is False:
        arguments.command = "evaluate"
        vars(arguments).update(model=f"{settings.name}@latest", data=source, store=settings.store)
        vars(arguments).update(device=chosen.device, ranks=chosen.ranks)
        return evaluate(arguments, terminal)
    plan_run(settings)
    with prefect_api(verbose=arguments.verbose) as wait_for_api:
        from thorflow.flows.train import train
        from thorflow.tasks import progress

        wait_for_api()
        progress.listener.set(terminal.show_progress)
        return cast(Section, train(recipe=recipe, overrides=overrides)).model_dump()


def serve(arguments: Namespace, terminal: Terminal) -> Result:
    serve_until_interrupted(arguments, definitions(arguments, parse_assignments(arguments.set)))
    return {}


def prepare(arguments: Namespace, terminal: Terminal) -> Result:
    report = partial(terminal.show_progress, "Preparing")
    settings = load_settings(None, parse_assignments(arguments.set))
    if settings.is_tabular:
        table = prepare_table(absolute(arguments.source), arguments.store, settings.data)
        return table.model_dump() | {"report_url": None}
    data = prepare_source(arguments.source, arguments.store, settings=settings.data, report=report)
    from thorflow.report.dataset import report_dataset

    return data.model_dump() | {"report_url": report_dataset(arguments.store, data)[0]}


def evaluate(arguments: Namespace, terminal: Terminal) -> Result:
    source, store = absolute_source(arguments.data), absolute(arguments.store)
    version = resolve_model(arguments.model, store)
    with prefect_api(verbose=arguments.verbose) as wait_for_api:
        from thorflow.flows.evaluate import evaluate
        from thorflow.tasks import progress

        wait_for_api()
        progress.listener.set(terminal.show_progress)
        url = version.bundle.folder.url
        scores = evaluate(url, source, store, arguments.device, arguments.ranks)
    return {"model": str(version), **scores.model_dump()}


def predict(arguments: Namespace, terminal: Terminal) -> Result:
    version = resolve_model(arguments.model, arguments.store)
    # A mistyped path or a bad row should not have to wait for MindSpore.
    if columns := version.ref.columns:
        places = [
            {"row": f"{file}, line {row.line}"}
            for file in arguments.images
            for row in read_rows(absolute(file), columns, labelled=False)
        ]
    else:
        places = [{"image": image} for image in arguments.images if read_image(image).size]
    job = PredictJob(model=version.ref, images=tuple(map(absolute, arguments.images)))
    plan = plan_cluster(ClusterSettings(device=arguments.device, ranks=1))
    predictions = []
    for place, top in zip(places, cluster.predict(plan, job).top, strict=True):
        ranked = [{"label": label, "probability": probability} for label, probability in top]
        predictions.append({**place, **ranked[0], "top": ranked})
    return {"model": str(version), "predictions": predictions}
