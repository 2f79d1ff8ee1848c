"""Finds boxes in images. On the CPU that needs no MindSpore."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from thorflow.cluster.plan import usable_cores
from thorflow.data.images import Picture
from thorflow.errors import InputError
from thorflow.models.faster_rcnn.design import DetectorShape
from thorflow.models.faster_rcnn.to_onnx import DETECTIONS, detector_file
from thorflow.models.onnx.builder import INPUT
from thorflow.models.onnx.session import onnx_session
from thorflow.registry.trained import stored_weights
from thorflow.registry.versions import ModelVersion
from thorflow.settings import Device
from thorflow.storage.folder import Folder
from thorflow.workloads.detection.canvas import Placed, place
from thorflow.workloads.detection.drawing import SURE, Mark, colour_of, drawn
from thorflow.workloads.predicting.images import ImagePredictor
from thorflow.workloads.predictions import Json

_DRAWN_SIDE = 1024
_PICTURE = "picture"


class _Prepared(NamedTuple):
    placed: Placed
    small: Image.Image | None


class BoxFinder(ImagePredictor):
    def __init__(self, version: ModelVersion, device: Device) -> None:
        super().__init__(version, device)
        self._design = DetectorShape(**self.model.signature)
        self._pictures: Folder | None = None
        self._drawn = 0
        if device == "CPU":
            file = detector_file(self.model, stored_weights(self.model), {})
            self._session = onnx_session(file, usable_cores())
        else:
            self._outputs = self.keep_rank().outputs

    def draw_into(self, folder: str) -> None:
        self._pictures = Folder(folder)
        if self._pictures.children():
            raise InputError(
                f"{self._pictures.url} is not empty. Give a new folder for the pictures."
            )

    def prepare(self, image: Picture) -> _Prepared:
        small = None
        if self._pictures:
            small = Image.fromarray(np.asarray(image))
            small.thumbnail((_DRAWN_SIDE, _DRAWN_SIDE))
        return _Prepared(place(image, self._design, self.model.preprocessing), small)

    def answers(self, inputs: list[_Prepared], top: int) -> list[Json]:
        return [self._answer(each) for each in inputs]

    def stream(self, inputs: Any, **options: Any) -> Iterator[Json]:
        for prediction in super().stream(inputs, **options):
            if self._pictures:
                prediction[_PICTURE] = self._store_picture(self._pictures, prediction)
            yield prediction

    def _answer(self, prepared: _Prepared) -> Json:
        placed = prepared.placed
        if self.device == "CPU":
            (found,) = self._session.run(
                [DETECTIONS], {INPUT: placed.canvas.transpose(2, 0, 1)[None]}
            )
        else:
            found = self._outputs(placed.canvas)
        rows = [row for row in placed.on_the_image(found).tolist() if row[4]]
        boxes = [
            {
                "label": self.classes[int(label)],
                "score": round(score, 4),
                "box": [round(c, 2) for c in corners],
            }
            for *corners, score, label in rows
        ]
        answer = {"width": placed.width, "height": placed.height, "boxes": boxes}
        if prepared.small:
            scale = max(prepared.small.size) / max(placed.width, placed.height)
            marks = [
                Mark(
                    np.multiply(corners, scale),
                    colour_of(int(label)),
                    f"{self.classes[int(label)]} {score:.0%}",
                )
                for *corners, score, label in rows[::-1]
                if score >= SURE
            ]
            return answer | {_PICTURE: drawn(prepared.small, marks, _DRAWN_SIDE)}
        return answer

    def _store_picture(self, folder: Folder, prediction: Json) -> str:
        """Numbered, since images in several folders may share a name."""
        self._drawn += 1
        stem = posixpath.splitext(posixpath.basename(prediction["image"] or "image"))[0]
        name = f"{self._drawn:05}-" + re.sub(r"[^\w.-]", "_", stem)[:60] + ".jpg"
        folder.write(name, prediction[_PICTURE])
        return folder.url_of(name)
