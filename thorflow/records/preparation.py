"""What preparing a source gave."""

from thorflow.records.record import Record


class Skipped(Record):
    path: str
    reason: str


class Preparation(Record):
    fingerprint: str
    val_fingerprint: str
    classes: tuple[str, ...]
    train_samples: int
    val_samples: int
    duplicates: int = 0
    """Validation images whose file is also among the training images."""
    skipped: tuple[Skipped, ...]
    example_image: str
    """A validation image, to try a model on."""
