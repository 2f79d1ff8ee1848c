"""The commands that need Prefect, which is imported only once the arguments are sound."""

from argparse import Namespace
from typing import cast

from thorflow.cli import classic
from thorflow.cli.definitions import definitions
from thorflow.cli.serve import serve_until_interrupted
from thorflow.cli.server import prefect_api
from thorflow.cli.summaries import Result
from thorflow.cli.terminal import Terminal
from thorflow.data.builtin import absolute_source
from thorflow.distributed.plan import plan_run
from thorflow.recipes.load import load_settings, require_source
from thorflow.recipes.parse import parse_assignments
from thorflow.registry.versions import resolve_model
from thorflow.settings import Section
from thorflow.storage.urls import absolute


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
