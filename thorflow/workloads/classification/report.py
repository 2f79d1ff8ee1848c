"""A prepared dataset's report: its class balance, its losses and a contact sheet."""

import io

from PIL import Image, ImageOps

from thorflow.data.dataset import PreparedDataset
from thorflow.workloads.report_parts import Table, Thumbnail

_SHOWN_IMAGES = 32
_SHOWN_CLASSES = 60
_SIDE = 80
_BAR = 8


def balance(dataset: PreparedDataset) -> Table:
    counts = [split["per_class"] for split in dataset.splits.values()]
    names = sorted(dataset.classes, key=lambda name: -counts[0][name])
    rows = [
        (
            name,
            *(f"{each.get(name, 0):,}" for each in counts),
            "█" * max(1, round(_BAR * counts[0][name] / counts[0][names[0]])),
        )
        for name in names
    ]
    if len(rows) > _SHOWN_CLASSES:
        rows[_SHOWN_CLASSES // 2 : -_SHOWN_CLASSES // 2] = [("…",) * len(rows[0])]
    return Table("Class balance, the largest first", ("Class", *dataset.splits, ""), rows)


def contact_sheet(dataset: PreparedDataset) -> list[Thumbnail]:
    """The first images, since they share a shard. Those for training are in a random order."""
    split = dataset.split(next(iter(dataset.splits)))
    positions = sorted(range(min(len(split), _SHOWN_IMAGES)), key=lambda at: split.labels[at])
    thumbnails = []
    for position in positions:
        image = ImageOps.pad(Image.fromarray(split.pixels(position)), (_SIDE, _SIDE), color="white")
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=85)
        thumbnails.append(Thumbnail(dataset.classes[split.labels[position]], jpeg.getvalue()))
    return thumbnails
