"""The pictures of a classifier's most confident mistakes."""

from collections.abc import Sequence

from PIL import Image

from thorflow.data.dataset import PreparedDataset
from thorflow.data.file_names import file_names, shared_folder
from thorflow.records.evaluation import Mistake
from thorflow.workloads.report_parts import Gallery, Photo
from thorflow.workloads.thumbnails import small_jpeg


def mistakes_gallery(mistakes: Sequence[Mistake], dataset: PreparedDataset) -> Gallery:
    split = dataset.split("val")
    urls = file_names(dataset, [each.position for each in mistakes])
    folder = shared_folder(urls)
    photos = [
        Photo(
            title=f"{each.truth}, taken for {each.predicted} ({each.probability:.1%})",
            jpeg=small_jpeg(Image.fromarray(split.pixels(each.position))),
            file=url.removeprefix(folder),
        )
        for each, url in zip(mistakes, urls, strict=True)
    ]
    note = "A wrong label often shows up here." + (f" The files are in {folder}" if folder else "")
    return Gallery("The most confident mistakes", note, photos)
