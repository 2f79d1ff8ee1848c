"""Finds boxes in images. On the CPU that needs no MindSpore."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from thorflow.cluster.plan import usable_cores
from thorflow.data.images import Picture
from thorflow.models.faster_rcnn.design import DetectorShape
from thorflow.models.faster_rcnn.to_onnx import DETECTIONS, detector_file, detector_graph
from thorflow.models.onnx.builder import INPUT
from thorflow.models.onnx.graphs import PUBLISHED, published_graph
from thorflow.models.onnx.session import onnx_session
from thorflow.records.model import ModelRef
from thorflow.registry.trained import stored_weights
from thorflow.registry.versions import ModelVersion
from thorflow.settings import Device
from thorflow.workloads.detection.canvas import Placed, place
from thorflow.workloads.drawing import SURE, Mark, colour_of, drawn
from thorflow.workloads.predicting.images import DRAWN_SIDE, PICTURE, ImagePredictor
from thorflow.workloads.predictions import Json


class _Prepared(NamedTuple):
    placed: Placed
    small: Image.Image | None


class BoxFinder(ImagePredictor):
    def __init__(self, version: ModelVersion, device: Device) -> None:
        super().__init__(version, device)
        self._design = DetectorShape(**self.model.signature)
        if device == "CPU":
            file = detector_file(
                self.model, stored_weights(self.model), {}, published_graph(version)
            )
            self._session = onnx_session(file, usable_cores())
        else:
            self._outputs = self.keep_rank().outputs

    @classmethod
    def files_to_publish(cls, model: ModelRef) -> dict[str, bytes]:
        return {PUBLISHED: detector_graph(model, stored_weights(model)).SerializeToString()}

    def prepare(self, image: Picture) -> _Prepared:
        placed = place(image, self._design, self.model.image_input)
        return _Prepared(placed, self.to_draw_on(image))

    def answers(self, inputs: list[_Prepared], top: int) -> list[Json]:
        return [self._answer(each) for each in inputs]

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
            return answer | {PICTURE: drawn(prepared.small, marks, DRAWN_SIDE)}
        return answer
