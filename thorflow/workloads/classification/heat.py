"""Class activation maps (Zhou et al., 2016): what each place in an image adds to an output."""

import math

import numpy as np
from onnx import GraphProto, TensorProto, helper
from PIL import Image

from thorflow.cluster.plan import usable_cores
from thorflow.data.transforms import centre
from thorflow.models.family import Weights
from thorflow.models.onnx.builder import INPUT, onnx_outline, used_weights
from thorflow.models.onnx.session import onnx_session
from thorflow.records.model import ImageInput

_POOLS = ("ReduceMean", "AveragePool")
_NORM = "LayerNormalization"
_SHADES = np.array([[20, 20, 90], [150, 30, 120], [240, 90, 30], [255, 235, 60]])
_OPACITY = 0.5


class NoHeatMap(Exception):
    """The network does not end in a pooling and one dense layer."""


class HeatMaps:
    """It applies the last layer to each place of the map that the network pools last.

    Of a transformer that pools nothing, it takes the patches beside the class token.
    """

    def __init__(self, graph: GraphProto, weights: Weights, size: int) -> None:
        nodes = list(graph.node)
        kinds = [node.op_type for node in nodes]
        matrices = [each for each in used_weights(graph, weights).values() if each.ndim == 2]
        pools = [at for at, kind in enumerate(kinds) if kind in _POOLS]
        norms = [at for at, kind in enumerate(kinds) if kind == _NORM]
        if not (matrices and (pools or norms)):
            raise NoHeatMap
        head = matrices[-1]
        tap = nodes[pools[-1]].input[0] if pools else nodes[norms[-1]].output[0]
        if pools and norms and norms[-1] > pools[-1]:
            gain = weights.get(nodes[norms[-1]].input[1], np.ones(1))
            if gain.size != head.shape[1]:
                raise NoHeatMap
            head = head * gain
            head -= head.mean(1, keepdims=True)
        tapped = GraphProto()
        tapped.CopyFrom(graph)
        tapped.output.append(helper.make_tensor_value_info(tap, TensorProto.FLOAT, None))
        self._weights = weights
        self._session = onnx_session(onnx_outline(tapped, weights), usable_cores(), weights)
        channels = self._features(np.zeros((size, size, 3), np.float32)).shape[-1]
        if head.shape[1] not in (channels, 2 * channels):
            raise NoHeatMap
        # DINOv2's takes both the class token and the patches' mean.
        self._head = head.reshape(len(head), -1, channels).sum(1)

    def of(self, image: np.ndarray, output: int, are_rivals: bool) -> np.ndarray:
        """From 0 to 1, for a prepared image. In a softmax, only a lead over the rest counts."""
        direction = self._head[output] - (self._head.mean(0) if are_rivals else 0)
        evidence = self._features(image) @ direction
        evidence = np.maximum(evidence - np.median(evidence), 0)
        return evidence / (evidence.max() or 1)

    def _features(self, image: np.ndarray) -> np.ndarray:
        """By row and column."""
        _, found = self._session.run(None, {INPUT: image.transpose(2, 0, 1)[None]})
        if found.ndim != 4:
            raise NoHeatMap
        if found.shape[1] > 1:
            return found[0].transpose(1, 2, 0)
        side = math.isqrt(found.shape[2])
        return found[0, 0, -side * side :].reshape(side, side, -1)


def with_heat(image: Image.Image, heat: np.ndarray, inputs: ImageInput) -> Image.Image:
    """Laid over the part that the network sees. Yellow counted most."""
    left, top, right, bottom = map(round, centre(image, inputs))
    size = max(1, right - left), max(1, bottom - top)
    smooth = np.asarray(Image.fromarray(heat.astype(np.float32)).resize(size))
    steps = np.linspace(0, 1, len(_SHADES))
    colours = np.stack([np.interp(smooth, steps, each) for each in _SHADES.T], axis=2)
    mask = Image.new("L", size, round(255 * _OPACITY))
    picture = image.copy()
    picture.paste(Image.fromarray(colours.astype(np.uint8)), (left, top), mask)
    return picture
