"""What preparing a source gave."""

from thorflow.records.record import Record


class Skipped(Record):
    path: str
    reason: str


class FileCounts(Record):
    """An archive that is read counts as the files in it."""

    total: int
    samples: int
    """Images, or files that hold many samples."""
    annotations: int
    left_out: int
    folders_left_out: int
    """The files in these are not listed, so no other count has them."""

    def __str__(self) -> str:
        whole = f" Whole folders left out: {self.folders_left_out:,}." * bool(self.folders_left_out)
        return (
            f"{self.total:,} in all, {self.samples:,} with samples, {self.annotations:,} with "
            f"annotations, {self.left_out:,} left out.{whole}"
        )


class ColumnSummary(Record):
    name: str
    kind: str
    examples: tuple[str, ...]
    missing: int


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
    mended: tuple[Skipped, ...] = ()
    """The first of what is used, but not as it was written."""
    files: FileCounts | None = None
    columns: tuple[ColumnSummary, ...] = ()
    warnings: tuple[str, ...] = ()
    refusal: str = ""
    """Why it may be looked at, but not trained on."""
    example_image: str
    """A validation image, to try a model on."""
    workload: str = ""
    """The one that suits its labels."""
