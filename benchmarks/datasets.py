"""CIFAR-10 as the benchmarks use it."""

from pathlib import Path

from PIL import Image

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


def subset(source: Path, work: Path, per_class: int, mode: str = "RGB") -> DatasetRef:
    """The first training images of each class, and all test images, in one of Pillow's modes."""
    root = work / f"{mode}-{per_class}"
    for folder in source.glob("*/*"):
        (target := root / folder.relative_to(source)).mkdir(parents=True, exist_ok=True)
        count = per_class if folder.parent.name == "train" else None
        for image in sorted(folder.iterdir())[:count]:
            if not (copy := target / f"{image.stem}.png").exists():
                Image.open(image).convert(mode).save(copy)
    return prepared(root, work)
