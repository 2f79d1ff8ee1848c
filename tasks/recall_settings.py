from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.tasks.stage import stage


@stage
def recall_settings(run: Run, original: Run | None) -> Settings | None:
    """The settings that the run began with, or else those of the run that it is a copy of."""
    start = run.start() or (original.start() if original else None)
    return start.settings if start else None
