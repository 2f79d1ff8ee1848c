"""The commands that need Prefect, which is imported only once the arguments are sound."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

from thorflow.cli.classic import ClassicFlags
from thorflow.cli.definitions import DeploymentOptions, definitions
from thorflow.cli.parameters import Device
from thorflow.cli.serve import serve_until_interrupted
from thorflow.cli.server import prefect_api
from thorflow.cli.summaries import Result
from thorflow.cli.terminal import Terminal
from thorflow.cluster.calls import started_early
from thorflow.data.builtin import absolute_source
from thorflow.recipes.load import load_settings, require_source
from thorflow.recipes.parse import parse_assignments
from thorflow.registry.versions import resolve_model
from thorflow.settings import Section, Settings
from thorflow.storage.urls import absolute
from thorflow.workloads.jobs import plan_run


def run(
    recipe: str | None,
    assignments: list[str],
    classic: ClassicFlags,
    terminal: Terminal,
    verbose: bool,
) -> Result:
    recipe = classic.recipe(recipe)
    overrides = classic.overrides() | parse_assignments(assignments)
    settings = load_settings(recipe, overrides)
    if classic.only_evaluate:
        return evaluate(
            model=f"{settings.name}@latest",
            data=require_source(settings),
            store=settings.store,
            device=settings.cluster.device,
            ranks=settings.cluster.ranks,
            terminal=terminal,
            verbose=verbose,
        )
    ranks: AbstractContextManager[None] = nullcontext()
    if not settings.run_id:  # A run that has begun has settings of its own.
        require_source(settings)
        plan = plan_run(settings)
        if not settings.credentials:  # A rank gets those only when it starts.
            ranks = started_early(plan)
    flow_runs: list[str] = []

    def note_start(flow: object, flow_run: Any, state: object) -> None:
        flow_runs.append(str(flow_run.id))

    try:
        with prefect_api(verbose=verbose) as wait_for_api, ranks:
            from thorflow.flows.train import train
            from thorflow.tasks import progress

            wait_for_api()
            progress.listener.set(terminal.show_progress)
            flow = train.with_options(on_running=[note_start])
            return cast(Section, flow(recipe=recipe, overrides=overrides)).model_dump()
    except KeyboardInterrupt as interrupt:
        if flow_runs:
            interrupt.add_note(_how_to_continue(settings, flow_runs[0]))
        raise


def _how_to_continue(settings: Settings, flow_run_id: str) -> str:
    without = ", without restart_from," if settings.restart_from else ""
    run_id = settings.run_id or flow_run_id
    return f"To continue, run the same command{without} with: --set run_id={run_id}"


def serve(options: DeploymentOptions, limit: int, port: int) -> Result:
    serve_until_interrupted(options, definitions(options), limit, port)
    return {}


def evaluate(
    model: str,
    data: str,
    store: str,
    device: Device,
    ranks: int | None,
    terminal: Terminal,
    verbose: bool,
) -> Result:
    source = absolute_source(data)
    store = absolute(store)
    version = resolve_model(model, store)
    with prefect_api(verbose=verbose) as wait_for_api:
        from thorflow.flows.evaluate import evaluate
        from thorflow.tasks import progress

        wait_for_api()
        progress.listener.set(terminal.show_progress)
        url = version.bundle.folder.url
        scores = evaluate(url, source, store, device, ranks)
    return {"model": str(version), **scores.model_dump()}
