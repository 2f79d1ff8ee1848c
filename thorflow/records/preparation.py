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
    """Validation images with a copy or their group in training. They stay in the dataset and in
    `val_samples`, and `SeenSamples.has_seen` is true of them."""
    skipped: tuple[Skipped, ...]
    decisions: tuple[str, ...] = ()
    """How the source was read, in sentences."""
    unused: tuple[Skipped, ...] = ()
    """What else the source holds. Unlike a skipped file, it was not taken for a sample."""
    warnings: tuple[str, ...] = ()
    example_image: str
    """A validation image, to try a model on."""
