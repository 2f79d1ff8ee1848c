from thorflow.data.prepare import Preparation, prepare
from thorflow.tasks.progress import ProgressReport
from thorflow.tasks.stage import log, stage


@stage
def prepare_dataset(source: str, store: str, validation_only: bool = False) -> Preparation:
    """Check the images and write them to the store, unless they are there already."""
    report = ProgressReport("Preparing")
    data = prepare(source, store, validation_only=validation_only, report=report)
    log.info(
        "The data has %d classes, %d training and %d validation images.",
        *(len(data.classes), data.train_samples, data.val_samples),
    )
    return data
