"""Classifies images. On the CPU that runs in ONNX Runtime, as MindSpore takes seconds to import."""

import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnx import GraphProto
from PIL import Image

from thorflow.cluster.plan import usable_cores
from thorflow.data.images import Picture
from thorflow.errors import InputError
from thorflow.models.family import Weights
from thorflow.models.onnx.builder import INPUT, onnx_outline, used_weights
from thorflow.models.onnx.graphs import PUBLISHED, NotExportable, onnx_graph, published_graph
from thorflow.models.onnx.session import onnx_session
from thorflow.records.model import ModelRef
from thorflow.registry.trained import stored_weights
from thorflow.registry.versions import ModelVersion
from thorflow.settings import Device
from thorflow.workloads.classification.heat import HeatMaps, NoHeatMap, with_heat
from thorflow.workloads.drawing import Mark, colour_of, drawn
from thorflow.workloads.predicting.images import PICTURE, ImagePredictor
from thorflow.workloads.predictions import Json

_LEAST_DRAWN = 256
_PIXELS_AT_ONCE = 4 * 224**2

log = logging.getLogger(__name__)


class _Prepared(NamedTuple):
    pixels: np.ndarray
    small: Image.Image | None


class ImageClassifier(ImagePredictor):
    def __init__(self, version: ModelVersion, device: Device) -> None:
        super().__init__(version, device)
        self._version = version
        self._heat: HeatMaps | None = None
        self._logits: Callable[[np.ndarray], np.ndarray]
        if device == "CPU":
            try:
                self._logits = OnnxClassifier(*_as_onnx(version), self.model).logits
                return
            except NotExportable:
                log.info("The network can't run as ONNX, so MindSpore runs it, more slowly.")
        self._logits = self.keep_rank().outputs

    @classmethod
    def files_to_publish(cls, model: ModelRef) -> dict[str, bytes]:
        with contextlib.suppress(NotExportable):
            return {PUBLISHED: _traced(model, stored_weights(model)).SerializeToString()}
        return {}

    def draw_into(self, folder: str) -> None:
        if (heat := heat_maps(self._version)) is None:
            raise InputError(
                f"{self.name} has no heat map. That takes a network which runs as ONNX, and ends "
                "in a pooling and one dense layer."
            )
        self._heat = heat
        super().draw_into(folder)

    def prepare(self, image: Picture) -> _Prepared:
        return _Prepared(super().prepare(image), self.to_draw_on(image))

    def answers(self, inputs: list[_Prepared], top: int) -> list[Json]:
        logits = self._logits(np.stack([each.pixels for each in inputs]))[:, : len(self.classes)]
        answers = self.answers_for(logits, top)
        for (pixels, small), raw, answer in zip(inputs, logits, answers, strict=True):
            if small and self._heat:
                answer[PICTURE] = self._picture(self._heat, pixels, small, raw, answer)
        return answers

    def _picture(
        self, heat: HeatMaps, pixels: np.ndarray, small: Image.Image, raw: np.ndarray, answer: Json
    ) -> bytes:
        has_one = "label" in answer
        output = self.classes.index(answer["label"]) if has_one else int(raw.argmax())
        picture = with_heat(small, heat.of(pixels, output, has_one), self.model.image_input)
        title = Mark((0, 0, 0, 0), colour_of(-1), self.classes[output])
        return drawn(picture, [title], max(_LEAST_DRAWN, *small.size))


def heat_maps(version: ModelVersion) -> HeatMaps | None:
    with contextlib.suppress(NotExportable, NoHeatMap):
        return HeatMaps(*_as_onnx(version), version.record.image_input.size)
    return None


def _as_onnx(version: ModelVersion) -> tuple[GraphProto, Weights]:
    weights = stored_weights(version.ref)
    graph = published_graph(version) or _traced(version.ref, weights)
    return graph, used_weights(graph, weights)


def _traced(model: ModelRef, weights: Weights) -> GraphProto:
    return onnx_graph(model, weights, (model.image_input.size, model.image_input.size))


class OnnxClassifier:
    def __init__(self, graph: GraphProto, weights: Weights, model: ModelRef) -> None:
        self._weights = weights  # The session may go on reading them.
        self._session = onnx_session(onnx_outline(graph, weights), usable_cores(), weights)
        # A few at a time keep their activations in the processor's cache.
        self._at_once = max(1, _PIXELS_AT_ONCE // model.image_input.size**2)

    def logits(self, images: np.ndarray) -> np.ndarray:
        """The images are channels-last."""
        starts = range(self._at_once, len(images), self._at_once)
        parts = np.split(images.transpose(0, 3, 1, 2), starts)
        return np.concatenate([self._session.run(None, {INPUT: part})[0] for part in parts])
