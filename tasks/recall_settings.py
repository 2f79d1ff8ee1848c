from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.tasks.stage import stage


@stage
def recall_settings(run: Run, original: Run | None) -> tuple[Settings | None, bool]:
    """The settings that the run began with, or else those of the run that it is a copy of.

    The flag says whether they are its own.
    """
    own = run.start()
    start = own or (original.start() if original else None)
    return (start.settings if start else None), own is not None
