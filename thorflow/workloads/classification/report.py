"""The contact sheet in a dataset's report."""

import io

from PIL import Image

from thorflow.data.dataset import PreparedDataset
from thorflow.data.transforms import evaluation_pixels
from thorflow.settings import Preprocessing
from thorflow.workloads.report_parts import Thumbnail

_SHOWN_IMAGES = 32
_SIDE = 80


def contact_sheet(dataset: PreparedDataset, inputs: Preprocessing) -> list[Thumbnail]:
    """As the network sees them. They are the first, which share a shard and have a random order."""
    inputs = dataset.preprocessing(inputs).model_copy(update={"size": _SIDE})
    name = next(iter(dataset.splits))
    split = dataset.split(name)
    samples = dataset.samples(name)
    positions = sorted(range(min(len(split), _SHOWN_IMAGES)), key=lambda at: split.labels[at])
    thumbnails = []
    for position in positions:
        image = Image.fromarray(evaluation_pixels(split.image(position), inputs))
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=85)
        thumbnails.append(Thumbnail(samples.label_of(position), jpeg.getvalue()))
    return thumbnails
