from thorflow.recipes import plan
from thorflow.recipes.automatic import settle_workload
from thorflow.recipes.candidates import choose_candidate
from thorflow.records.preparation import Preparation
from thorflow.records.transfer import Search
from thorflow.registry.runs import Run
from thorflow.report.transfer import describe_search
from thorflow.settings import Settings
from thorflow.tasks.healing import healing
from thorflow.tasks.stage import log, stage
from thorflow.training.jobs import DatasetRef
from thorflow.workloads.catalog import prepare_for_training
from thorflow.workloads.jobs import plan_run


@stage
def plan_training(options: list[Settings], data: Preparation) -> tuple[Settings, Search | None]:
    """Work out what follows from the data, choose among the networks, and say what will be done."""
    options = [settle_workload(each, data) for each in options]
    first = options[0]
    if Run.of(first).has_finished("train") and not first.automatic:
        return first, None  # Its dataset may be past its retention.

    def settle() -> tuple[Settings, Search | None, plan.TrainingPlan]:
        if len(options) > 1:
            log.info("Comparing %d pretrained networks on the training data.", len(options))
        chosen, search = choose_candidate(options, data)
        return chosen, search, plan.plan_training(chosen, data.fingerprint, plan_run(chosen))

    dataset = DatasetRef(store=first.store, fingerprint=data.fingerprint)
    chosen, search, planned = healing(settle, dataset, lambda: prepare_for_training(first))
    if search:
        log.info(describe_search(search))
    log.info(planned.description)
    for warning in planned.warnings:
        log.warning(warning)
    return chosen, search
