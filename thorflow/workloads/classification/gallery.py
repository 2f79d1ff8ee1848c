"""The pictures of a classifier's most confident mistakes."""

import io
from collections.abc import Sequence

from PIL import Image

from thorflow.data.dataset import PreparedDataset
from thorflow.data.file_names import file_names, shared_folder
from thorflow.records.evaluation import Mistake
from thorflow.workloads.report_parts import Gallery, Photo

_SIDE = 160


def mistakes_gallery(mistakes: Sequence[Mistake], dataset: PreparedDataset) -> Gallery:
    split, urls = dataset.split("val"), file_names(dataset, [each.position for each in mistakes])
    folder = shared_folder(urls)
    photos = [
        Photo(
            title=f"{each.truth}, taken for {each.predicted} ({each.probability:.1%})",
            jpeg=_small_jpeg(Image.fromarray(split.pixels(each.position))),
            file=url.removeprefix(folder),
        )
        for each, url in zip(mistakes, urls, strict=True)
    ]
    note = "A wrong label often shows up here." + (f" The files are in {folder}" if folder else "")
    return Gallery("The most confident mistakes", note, photos)


def _small_jpeg(image: Image.Image) -> bytes:
    # Not ImageOps.pad, which fails where the shorter side would round to no pixels.
    scale = _SIDE / max(image.size)
    width, height = (max(1, round(side * scale)) for side in image.size)
    square, jpeg = Image.new("RGB", (_SIDE, _SIDE), "#f1f5f9"), io.BytesIO()
    square.paste(image.resize((width, height)), ((_SIDE - width) // 2, (_SIDE - height) // 2))
    square.save(jpeg, "JPEG", quality=80)
    return jpeg.getvalue()
