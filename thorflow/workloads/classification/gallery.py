"""The pictures of a classifier's most confident mistakes."""

from collections.abc import Sequence

from PIL import Image

from thorflow.data.dataset import PreparedDataset
from thorflow.data.file_names import file_names, shared_folder
from thorflow.data.transforms import evaluation_batch
from thorflow.records.evaluation import Mistake
from thorflow.registry.versions import ModelVersion
from thorflow.workloads.classification.heat import with_heat
from thorflow.workloads.classification.predictor import heat_maps
from thorflow.workloads.report_parts import Gallery, Photo
from thorflow.workloads.thumbnails import small_jpeg

_SIDE = 320


def mistakes_gallery(
    mistakes: Sequence[Mistake], dataset: PreparedDataset, version: ModelVersion | None = None
) -> Gallery:
    split = dataset.split("val")
    urls = file_names(dataset, [each.position for each in mistakes])
    folder = shared_folder(urls)
    heat = heat_maps(version) if version else None

    def picture(mistake: Mistake) -> bytes:
        image = Image.fromarray(split.pixels(mistake.position))
        if not (heat and version):
            return small_jpeg(image)
        model = version.record
        (pixels,) = evaluation_batch([image], model.image_input)
        looked_at = heat.of(pixels, model.classes.index(mistake.predicted), are_rivals=True)
        image.thumbnail((_SIDE, _SIDE))
        return small_jpeg(image, with_heat(image, looked_at, model.image_input))

    photos = [
        Photo(
            title=f"{each.truth}, taken for {each.predicted} ({each.probability:.1%})",
            jpeg=picture(each),
            file=url.removeprefix(folder),
        )
        for each, url in zip(mistakes, urls, strict=True)
    ]
    note = "A wrong label often shows up here."
    note += " Below each photo, yellow marks what spoke most for the wrong class." * bool(heat)
    note += f" The files are in {folder}" if folder else ""
    return Gallery("The most confident mistakes", note, photos)
