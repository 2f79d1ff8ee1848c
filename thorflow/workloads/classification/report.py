"""The contact sheet in a dataset's report."""

import io

from PIL import Image, ImageOps

from thorflow.data.dataset import PreparedDataset
from thorflow.workloads.report_parts import Thumbnail

_SHOWN_IMAGES = 32
_SIDE = 80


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
