from thorflow.recipes import plan
from thorflow.recipes.automatic import settle_for_data
from thorflow.records.preparation import Preparation
from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.tasks.healing import healing
from thorflow.tasks.stage import log, stage
from thorflow.training.jobs import DatasetRef
from thorflow.workloads.catalog import prepare_for_training
from thorflow.workloads.jobs import plan_run


@stage
def plan_training(settings: Settings, data: Preparation) -> Settings:
    """Work out the settings that follow from the data, and say what the run will do."""
    if Run.of(settings).has_finished("train") and not settings.automatic:
        return settings  # Its dataset may be past its retention.

    def settle() -> tuple[Settings, plan.TrainingPlan]:
        settled = settle_for_data(settings, data.fingerprint)
        return settled, plan.plan_training(settled, data.fingerprint, plan_run(settled))

    dataset = DatasetRef(store=settings.store, fingerprint=data.fingerprint)
    settled, planned = healing(settle, dataset, lambda: prepare_for_training(settings))
    log.info(planned.description)
    for warning in planned.warnings:
        log.warning(warning)
    return settled
