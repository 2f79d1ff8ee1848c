"""A detector as ONNX, for one image, with ONNX's own RoiAlign and NonMaxSuppression."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from thorflow.models.faster_rcnn import design as constants
from thorflow.models.faster_rcnn.design import Design
from thorflow.models.resnet.to_onnx import INPUT, GraphBuilder, Weights, as_model

DETECTIONS, REGIONS = "detections", "regions"


def to_onnx(
    weights: Weights, design: Design, epsilon: float, metadata: Mapping[str, str]
) -> ModelProto:
    """From a normalised, channels-first canvas to rows of box, score and class, the best first.

    The second output has each region's box and scores before non-maximum suppression.
    """
    builder = _Detector(weights, epsilon, design)
    builder.detector()
    describe = helper.make_tensor_value_info
    columns = 4 + len(weights["head.classes.bias"])
    graph = helper.make_graph(
        builder.nodes,
        "faster_rcnn",
        [describe(INPUT, TensorProto.FLOAT, [1, 3, design.height, design.width])],
        [
            describe(DETECTIONS, TensorProto.FLOAT, ["found", 6]),
            describe(REGIONS, TensorProto.FLOAT, ["proposals", columns]),
        ],
    )
    return as_model(graph, weights, metadata)


class _Detector(GraphBuilder):
    def __init__(self, weights: Weights, epsilon: float, design: Design) -> None:
        super().__init__(weights, epsilon)
        self._design = design

    def detector(self) -> None:
        levels = self._pyramid(self.stages()[-constants.REGION_LEVELS :])
        regions, pooled = self._pooled(levels, self._proposals(levels))
        x = self.add("Relu", self._conv(pooled, "head.first"))
        x = self.add("Flatten", self.add("Relu", self._conv(x, "head.second")))
        shared, classes = (
            self.add("Gemm", x, f"head.{name}.weight", f"head.{name}.bias", transB=1)
            for name in ("shared", "classes")
        )
        logits = self.add("Concat", self._columns(shared, 0, 1), classes, axis=1)
        scores = self._columns(self.add("Softmax", logits, axis=1), 1, 2**31)
        deltas = self.add("Div", self._columns(shared, 1, 5), self._floats(constants.HEAD_WEIGHTS))
        boxes = self._decoded(deltas, regions)
        self.add("Concat", boxes, scores, axis=1)
        self.nodes[-1].output[0] = REGIONS
        self._detections(boxes, scores)
        self.nodes[-1].output[0] = DETECTIONS

    def _pyramid(self, stages: list[str]) -> list[str]:
        levels: list[str] = []
        above = None
        for index in reversed(range(len(stages))):
            x = self._conv(stages[index], f"pyramid.lateral.{index}")
            if above:
                scales = self._floats([1, 1, 2, 2])
                x = self.add("Add", x, self.add("Resize", above, "", scales, mode="nearest"))
            above = x
            levels.insert(0, self._conv(x, f"pyramid.output.{index}"))
        return [*levels, self.add("MaxPool", levels[-1], kernel_shape=[1, 1], strides=[2, 2])]

    def _proposals(self, levels: list[str]) -> str:
        design, parts = self._design, []
        for level in levels:
            x = self._conv(self.add("Relu", self._conv(level, "rpn.hidden")), "rpn.output")
            x = self._columns(x, 0, 5 * len(design.anchor_ratios))
            parts.append(self._reshaped(self.add("Transpose", x, perm=[0, 2, 3, 1]), -1, 5))
        outputs = self.add("Concat", *parts, axis=0)
        logits = self._reshaped(self._columns(outputs, 0, 1), -1)
        logits, best = self._top(logits, self._integers([design.candidates()]))
        deltas = self._columns(self.add("Gather", outputs, best), 1, 5)
        boxes = self._decoded(deltas, self.add("Gather", self._floats(design.anchors()), best))
        kept = self.add(
            "NonMaxSuppression",
            self._reshaped(boxes, 1, -1, 4),
            self._reshaped(logits, 1, 1, -1),
            self._integers([design.kept()]),
            self._floats([constants.PROPOSAL_OVERLAP]),
        )
        return self.add("Gather", boxes, self._reshaped(self._columns(kept, 2, 3), -1))

    def _pooled(self, levels: list[str], boxes: str) -> tuple[str, str]:
        """The regions, now in the order of their levels, and a column of features for each."""
        sizes = self.add("Sub", self._columns(boxes, 2, 4), self._columns(boxes, 0, 2))
        area = self.add("ReduceProd", sizes, axes=[1], keepdims=0)
        bounds = np.square([0, *constants.LEVEL_BOUNDS, np.inf])
        regions, features = [], []
        for index in range(constants.REGION_LEVELS):
            low, high = (self._floats(bound) for bound in bounds[index : index + 2])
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
                    self.add("Mul", places, self._integers(0)),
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

    def _detections(self, boxes: str, scores: str) -> None:
        most = self._integers([self._design.most_detections])
        by_class = self.add("Unsqueeze", self.add("Transpose", scores), self._integers([0]))
        limits = (
            self._floats([constants.DETECTION_OVERLAP]),
            self._floats([self._design.least_score]),
        )
        kept = self.add(
            "NonMaxSuppression", self._reshaped(boxes, 1, -1, 4), by_class, most, *limits
        )
        kept_scores = self.add("GatherND", by_class, kept)
        best_scores, best = self._top(
            kept_scores, self.add("Min", self.add("Shape", kept_scores), most)
        )
        kept = self.add("Gather", kept, best)
        found = self.add("Gather", boxes, self.add("Gather", kept, self._integers(2), axis=1))
        labels = self.add("Cast", self._columns(kept, 1, 2), to=TensorProto.FLOAT)
        self.add(
            "Concat", found, self.add("Unsqueeze", best_scores, self._integers([1])), labels, axis=1
        )

    def _decoded(self, deltas: str, references: str) -> str:
        """And clipped to the canvas."""
        add, half, one = self.add, self._floats(0.5), self._floats(1)
        start, end = self._columns(references, 0, 2), self._columns(references, 2, 4)
        sizes = add("Sub", end, start)
        middle = add("Mul", add("Add", start, end), half)
        centres = add("Add", middle, add("Mul", self._columns(deltas, 0, 2), sizes))
        growths = add("Min", self._columns(deltas, 2, 4), self._floats(constants.MOST_LOG_GROWTH))
        radii = add("Mul", add("Mul", sizes, add("Exp", growths)), half)
        canvas = self._floats([self._design.width, self._design.height])
        low = add("Min", add("Relu", add("Sub", centres, radii)), add("Sub", canvas, one))
        high = add("Max", add("Min", add("Add", centres, radii), canvas), add("Add", low, one))
        return add("Concat", low, high, axis=1)

    def _conv(self, x: str, name: str) -> str:
        pads = [self.weights[f"{name}.conv.weight"].shape[-1] // 2] * 4
        return self.add("Conv", x, f"{name}.conv.weight", f"{name}.bias", pads=pads)

    def _top(self, values: str, count: str) -> tuple[str, str]:
        best = self.add("TopK", values, count)
        self.nodes[-1].output.append(f"{best}_indices")
        return best, f"{best}_indices"

    def _columns(self, x: str, start: int, stop: int) -> str:
        return self.add("Slice", x, *(self._integers([each]) for each in (start, stop, 1)))

    def _reshaped(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, self._integers(shape))

    def _floats(self, values: float | Sequence[float] | np.ndarray) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(values, np.float32)))

    def _integers(self, values: int | Sequence[int]) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))
