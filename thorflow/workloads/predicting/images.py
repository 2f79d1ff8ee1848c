"""The reading half of a predictor, for any workload whose samples are images."""

import contextlib
import itertools
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

from thorflow.cluster.plan import usable_cores
from thorflow.data.images import Picture
from thorflow.data.transforms import evaluation_batch
from thorflow.errors import InputError
from thorflow.registry.versions import ModelVersion
from thorflow.settings import Device
from thorflow.storage.folder import Folder
from thorflow.workloads.predicting.image_files import FoundImage, ImageFiles
from thorflow.workloads.predicting.in_memory import picture_of
from thorflow.workloads.predicting.omissions import Omissions
from thorflow.workloads.predicting.predictor import Batch, Predictor
from thorflow.workloads.predictions import Json

DRAWN_SIDE = 1024
PICTURE = "picture"
_BATCH_PIXELS = 64 * 224**2
_LARGEST_BATCH = 256

_Reading = tuple[str | None, Future]
"""An image's path, unless it was given in memory, and what `prepare` makes of it."""


class ImagePredictor(Predictor):
    """A subclass's `answers` gets a list of what `prepare` gave."""

    takes_bytes = True

    def __init__(self, version: ModelVersion, device: Device) -> None:
        super().__init__(version, device)
        self._pictures: Folder | None = None
        self._drawn = 0
        self._store = version.bundle.folder.store
        by_pixels = _BATCH_PIXELS // self.model.image_input.size**2
        self._batch_size = max(1, min(by_pixels, _LARGEST_BATCH))

    def prepare(self, image: Picture) -> Any:
        """Each image goes through it as it is read, on any thread, and is then let go."""
        return evaluation_batch([image], self.model.image_input)[0]

    def example(self) -> np.ndarray:
        return np.zeros((64, 64, 3), np.uint8)

    def draw_into(self, folder: str) -> None:
        """Its `answers` then gives each image's JPEG file under the key `PICTURE`."""
        self._pictures = Folder(folder)
        if self._pictures.children():
            raise InputError(
                f"{self._pictures.url} is not empty. Give a new folder for the pictures."
            )

    def to_draw_on(self, image: Picture) -> Image.Image | None:
        if self._pictures is None:
            return None
        small = Image.fromarray(np.asarray(image))
        small.thumbnail((DRAWN_SIDE, DRAWN_SIDE))
        return small

    def stream(self, inputs: Any, **options: Any) -> Iterator[Json]:
        for prediction in super().stream(inputs, **options):
            if self._pictures:
                prediction[PICTURE] = self._store_picture(self._pictures, prediction)
            yield prediction

    def _store_picture(self, folder: Folder, prediction: Json) -> str:
        """Numbered, since images in several folders may share a name."""
        if PICTURE not in prediction:
            raise InputError(f"{self.name} draws no pictures.")
        self._drawn += 1
        stem = posixpath.splitext(posixpath.basename(prediction["image"] or "image"))[0]
        name = f"{self._drawn:05}-" + re.sub(r"[^\w.-]", "_", stem)[:60] + ".jpg"
        folder.write(name, prediction[PICTURE])
        return folder.url_of(name)

    def batches(self, inputs: Iterable[Any], omissions: Omissions) -> Iterator[Batch]:
        with contextlib.ExitStack() as cleanup:
            files = ImageFiles(cleanup, self._store, omissions)
            # More threads than cores, because some wait for a disk or a server.
            readers = ThreadPoolExecutor(min(16, 2 * usable_cores()))
            try:
                readings = self._start_reading(inputs, files, readers)
                while started := list(itertools.islice(readings, self._batch_size)):
                    if (batch := _gather(started, omissions)).places:
                        yield batch
            finally:
                readers.shutdown(cancel_futures=True)

    def is_several(self, given: Any) -> bool:
        return given.ndim == 4 if isinstance(given, np.ndarray) else super().is_several(given)

    def is_sample(self, given: Any, prediction: Json) -> bool:
        if isinstance(given, str | os.PathLike):
            return prediction["image"] == os.fspath(given)
        return not self.is_several(given)

    def _start_reading(
        self, inputs: Iterable[Any], files: ImageFiles, readers: ThreadPoolExecutor
    ) -> Iterator[_Reading]:
        for index, given in enumerate(inputs):
            if isinstance(given, str):
                for image in files.find(given):
                    yield image.path, readers.submit(self._prepare_file, image)
            else:
                yield None, self._prepare_held(given, index)

    def _prepare_file(self, image: FoundImage) -> Any:
        return self.prepare(image.read(self.model.image_input))

    def _prepare_held(self, given: Any, index: int) -> Future:
        """At once: a camera or a video may give the same object again, with other pixels."""
        prepared: Future = Future()
        try:
            prepared.set_result(self.prepare(picture_of(given, self.model.image_input)))
        except InputError as error:
            prepared.set_exception(InputError(f"Can't read the image at index {index}: {error}."))
        return prepared


def _gather(readings: list[_Reading], omissions: Omissions) -> Batch:
    batch = Batch([], [])
    for path, reading in readings:
        try:
            batch.inputs.append(reading.result())
        except InputError as error:
            omissions.unreadable(path or "", error)
        else:
            batch.places.append({"image": path})
    return batch
