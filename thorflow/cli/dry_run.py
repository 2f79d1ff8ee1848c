"""`thorflow run --dry-run`: all that comes before training, with no flow run and no record."""

import yaml

from thorflow.cli.classic import ClassicFlags
from thorflow.cli.summaries import Result
from thorflow.cli.terminal import Terminal
from thorflow.cluster.calls import keep_ranks
from thorflow.data.targets.target import Watcher
from thorflow.recipes.candidates import candidate_settings, choose_candidate
from thorflow.recipes.load import load_settings, require_source
from thorflow.recipes.parse import parse_assignments
from thorflow.recipes.plan import plan_training
from thorflow.registry.gate.ancestry import exposure_of_data
from thorflow.registry.lineage import find_parent
from thorflow.registry.promotion import forecast
from thorflow.registry.versions import Registry
from thorflow.report.transfer import describe_search
from thorflow.storage.folder import Folder
from thorflow.storage.leases import using
from thorflow.workloads.catalog import prepare_for_training, workload_of
from thorflow.workloads.jobs import dry_run, plan_run


def show_plan(
    recipe: str | None, assignments: list[str], flags: ClassicFlags, terminal: Terminal
) -> Result:
    overrides = flags.overrides() | parse_assignments(assignments)
    settings = load_settings(flags.recipe(recipe), overrides)
    require_source(settings)
    options = candidate_settings(settings.for_ranks(plan_run(settings).ranks))
    watcher = Watcher(lambda done, total: terminal.show_progress("Preparing", done, total, ""))
    with using(Folder(settings.store), datasets=True), keep_ranks():
        for each in options:
            dry_run(each)
        data = prepare_for_training(options[0], watcher)
        settings, search = choose_candidate(options, data)
        parent = find_parent(settings)
        workload = workload_of(settings)
        plan = plan_training(settings, data.fingerprint, plan_run(settings))
        read = workload.read_samples
        ours = exposure_of_data(settings.store, data.fingerprint, parent, read)
        registry = Registry(settings.store, settings.name)
        found = forecast(registry, ours, parent, workload.measure, settings.promotion, read)
    return {
        "settings": settings.model_dump(mode="json"),
        "classes": data.classes,
        "train_samples": data.train_samples,
        "val_samples": data.val_samples,
        "steps": plan.steps,
        "estimated_seconds": plan.seconds,
        "search": describe_search(search) if search else None,
        "plan": plan.description,
        "warnings": plan.warnings + found.warnings,
    }


def summary(result: Result) -> str:
    settings = yaml.safe_dump(
        result["settings"], sort_keys=False, allow_unicode=True, default_flow_style=None
    )
    data = (
        f"The data has {len(result['classes']):,} classes, {result['train_samples']:,} training "
        f"and {result['val_samples']:,} validation samples."
    )
    warnings = [f"Warning: {warning}" for warning in result["warnings"]]
    lines = [settings, data, result["search"], result["plan"], *warnings, "Nothing was trained."]
    return "\n".join(filter(None, lines))
