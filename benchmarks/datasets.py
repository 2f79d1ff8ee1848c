"""CIFAR-10 as the benchmarks use it."""

from pathlib import Path

from thorflow.data.prepare import prepare
from thorflow.training.jobs import DatasetRef

HELD_OUT_EVERY = 10


def prepared(source: Path, work: Path) -> DatasetRef:
    store = str(work / "store")
    return DatasetRef(store=store, fingerprint=prepare(str(source), store).fingerprint)


def tuning_slice(source: Path, work: Path) -> DatasetRef:
    """Every tenth training image as validation data, so that tuning never sees the test set."""
    root = work / "tuning-images"
    for index, image in enumerate(sorted(source.glob("train/*/*"))):
        copy = (
            root / ("train" if index % HELD_OUT_EVERY else "val") / image.parent.name / image.name
        )
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(image.read_bytes())
    return prepared(root, work)
