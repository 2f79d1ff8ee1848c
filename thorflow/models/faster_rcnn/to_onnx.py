"""A detector as ONNX, for one image: the traced backbone, and then ONNX's own RoiAlign and NMS."""

from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, TensorProto

from thorflow.models.family import Weights
from thorflow.models.faster_rcnn import design as constants
from thorflow.models.faster_rcnn.design import DetectorShape
from thorflow.models.onnx.builder import GraphBuilder, Shape, onnx_file
from thorflow.models.onnx.graphs import onnx_graph
from thorflow.records.model import ModelRef

DETECTIONS = "detections"
REGIONS = "regions"


def backbone_graph(model: ModelRef, weights: Weights) -> GraphProto:
    design = DetectorShape(**model.signature)
    return onnx_graph(model, weights, (design.height, design.width), is_backbone=True)


def detector_file(
    model: ModelRef,
    weights: Weights,
    metadata: Mapping[str, str],
    backbone: GraphProto | None = None,
) -> bytes:
    """From a normalised, channels-first canvas to rows of box, score and class, the best first.

    The second output has each region's box and scores before non-maximum suppression.
    """
    design = DetectorShape(**model.signature)
    backbone = backbone or backbone_graph(model, weights)
    builder = _Detector(backbone, weights, design)
    detections, regions = builder.detector([output.name for output in backbone.output])
    outputs: dict[str, tuple[str, Shape]] = {
        DETECTIONS: (detections, ["found", 6]),
        REGIONS: (regions, ["proposals", 4 + len(model.classes)]),
    }
    return onnx_file(builder.graph([1, 3, design.height, design.width], outputs), weights, metadata)


class _Detector(GraphBuilder):
    def __init__(self, backbone: GraphProto, weights: Weights, design: DetectorShape) -> None:
        super().__init__(backbone.node)
        self.weights = weights
        self._design = design

    def detector(self, stages: list[str]) -> tuple[str, str]:
        levels = self._pyramid(stages)
        regions, pooled = self._pooled(levels, self._proposals(levels))
        x = self.add("Relu", self._conv(pooled, "head.first"))
        x = self.add("Flatten", self.add("Relu", self._conv(x, "head.second")))
        shared, classes = (
            self.add("Gemm", x, f"head.{name}.weight", f"head.{name}.bias", transB=1)
            for name in ("shared", "classes")
        )
        logits = self.add("Concat", self._columns(shared, 0, 1), classes, axis=1)
        scores = self._columns(self.add("Softmax", logits, axis=1), 1, 2**31)
        deltas = self.add("Div", self._columns(shared, 1, 5), constants.HEAD_WEIGHTS)
        boxes = self._decoded(deltas, regions)
        return self._detections(boxes, scores), self.add("Concat", boxes, scores, axis=1)

    def _pyramid(self, stages: list[str]) -> list[str]:
        levels: list[str] = []
        above = None
        for index in reversed(range(len(stages))):
            x = self._conv(stages[index], f"pyramid.lateral.{index}")
            if above:
                scales = [1.0, 1.0, 2.0, 2.0]
                x = self.add("Add", x, self.add("Resize", above, "", scales, mode="nearest"))
            above = x
            levels.insert(0, self._conv(x, f"pyramid.output.{index}"))
        return [*levels, self.add("MaxPool", levels[-1], kernel_shape=[1, 1], strides=[2, 2])]

    def _proposals(self, levels: list[str]) -> str:
        design = self._design
        parts = []
        for level in levels:
            x = self._conv(self.add("Relu", self._conv(level, "rpn.hidden")), "rpn.output")
            x = self._columns(x, 0, 5 * len(design.anchor_ratios))
            parts.append(self._reshaped(self.add("Transpose", x, perm=[0, 2, 3, 1]), -1, 5))
        outputs = self.add("Concat", *parts, axis=0)
        logits = self._reshaped(self._columns(outputs, 0, 1), -1)
        logits, best = self._top(logits, [design.candidates()])
        deltas = self._columns(self.add("Gather", outputs, best), 1, 5)
        boxes = self._decoded(deltas, self.add("Gather", design.anchors(), best))
        kept = self.add(
            "NonMaxSuppression",
            self._reshaped(boxes, 1, -1, 4),
            self._reshaped(logits, 1, 1, -1),
            [design.kept()],
            [constants.PROPOSAL_OVERLAP],
        )
        return self.add("Gather", boxes, self._reshaped(self._columns(kept, 2, 3), -1))

    def _pooled(self, levels: list[str], boxes: str) -> tuple[str, str]:
        """The regions, now in the order of their levels, and a column of features for each."""
        sizes = self.add("Sub", self._columns(boxes, 2, 4), self._columns(boxes, 0, 2))
        area = self.add("ReduceProd", sizes, axes=[1], keepdims=0)
        bounds = np.square([0, *constants.LEVEL_BOUNDS, np.inf])
        regions = []
        features = []
        for index in range(constants.REGION_LEVELS):
            low, high = bounds[index : index + 2]
            is_here = self.add(
                "And", self.add("GreaterOrEqual", area, low), self.add("Less", area, high)
            )
            places = self._reshaped(self.add("NonZero", is_here), -1)
            regions.append(self.add("Gather", boxes, places))
            features.append(
                self.add(
                    "RoiAlign",
                    levels[index],
                    regions[-1],
                    self.add("Mul", places, 0),
                    output_height=constants.POOLED,
                    output_width=constants.POOLED,
                    sampling_ratio=constants.SAMPLES_IN_A_BIN,
                    spatial_scale=1 / constants.STRIDES[index],
                    coordinate_transformation_mode="half_pixel",
                )
            )
        pooled = self.add("Transpose", self.add("Concat", *features, axis=0), perm=[0, 2, 3, 1])
        width = constants.POOLED**2 * self._design.channels
        return self.add("Concat", *regions, axis=0), self._reshaped(pooled, -1, width, 1, 1)

    def _detections(self, boxes: str, scores: str) -> str:
        most = [self._design.most_detections]
        by_class = self.add("Unsqueeze", self.add("Transpose", scores), [0])
        limits = (
            [constants.DETECTION_OVERLAP],
            [self._design.least_score],
        )
        kept = self.add(
            "NonMaxSuppression", self._reshaped(boxes, 1, -1, 4), by_class, most, *limits
        )
        kept_scores = self.add("GatherND", by_class, kept)
        best_scores, best = self._top(
            kept_scores, self.add("Min", self.add("Shape", kept_scores), most)
        )
        kept = self.add("Gather", kept, best)
        found = self.add("Gather", boxes, self.add("Gather", kept, 2, axis=1))
        labels = self.add("Cast", self._columns(kept, 1, 2), to=TensorProto.FLOAT)
        return self.add("Concat", found, self.add("Unsqueeze", best_scores, [1]), labels, axis=1)

    def _decoded(self, deltas: str, references: str) -> str:
        """And clipped to the canvas."""
        add = self.add
        half = 0.5
        one = 1.0
        start, end = self._columns(references, 0, 2), self._columns(references, 2, 4)
        sizes = add("Sub", end, start)
        middle = add("Mul", add("Add", start, end), half)
        centres = add("Add", middle, add("Mul", self._columns(deltas, 0, 2), sizes))
        growths = add("Min", self._columns(deltas, 2, 4), constants.MOST_LOG_GROWTH)
        radii = add("Mul", add("Mul", sizes, add("Exp", growths)), half)
        canvas = np.array([self._design.width, self._design.height], float)
        low = add("Min", add("Relu", add("Sub", centres, radii)), add("Sub", canvas, one))
        high = add("Max", add("Min", add("Add", centres, radii), canvas), add("Add", low, one))
        return add("Concat", low, high, axis=1)

    def _conv(self, x: str, name: str) -> str:
        pads = [self.weights[f"{name}.conv.weight"].shape[-1] // 2] * 4
        return self.add("Conv", x, f"{name}.conv.weight", f"{name}.bias", pads=pads)

    def _top(self, values: str, count: str | list[int]) -> tuple[str, str]:
        best = self.add("TopK", values, count)
        self.nodes[-1].output.append(f"{best}_indices")
        return best, f"{best}_indices"

    def _columns(self, x: str, start: int, stop: int) -> str:
        return self.add("Slice", x, [start], [stop], [1])

    def _reshaped(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, shape)
