"""A detector as ONNX, for one image: its traced graph, and then the choice of detections."""

from collections.abc import Mapping

from onnx import GraphProto, TensorProto

from thorflow.models.family import Weights
from thorflow.models.faster_rcnn.design import DETECTION_OVERLAP, DetectorShape
from thorflow.models.onnx.builder import OUTPUT, GraphBuilder, Shape, onnx_file
from thorflow.models.onnx.graphs import onnx_graph
from thorflow.records.model import ModelRef

DETECTIONS = "detections"
REGIONS = "regions"


def detector_graph(model: ModelRef, weights: Weights) -> GraphProto:
    design = DetectorShape(**model.signature)
    return onnx_graph(model, weights, (design.height, design.width), design)


def detector_file(
    model: ModelRef, weights: Weights, metadata: Mapping[str, str], graph: GraphProto | None = None
) -> bytes:
    """From a normalised, channels-first canvas to rows of box, score and class, the best first.

    The second output has each region's box and scores before non-maximum suppression.
    """
    design = DetectorShape(**model.signature)
    builder = GraphBuilder((graph or detector_graph(model, weights)).node)
    regions = builder.add("Squeeze", OUTPUT, [0])
    outputs: dict[str, tuple[str, Shape]] = {
        DETECTIONS: (_detections(builder, regions, len(model.classes), design), ["found", 6]),
        REGIONS: (regions, [design.kept(), 4 + len(model.classes)]),
    }
    return onnx_file(builder.graph([1, 3, design.height, design.width], outputs), weights, metadata)


def _detections(b: GraphBuilder, regions: str, classes: int, design: DetectorShape) -> str:
    """As `host.detections`. No MindSpore graph has this step, as its result has no fixed size."""
    most = [design.most_detections]
    boxes, scores = b.add_several("Split", 2, regions, [4, classes], axis=1)
    by_class = b.add("Unsqueeze", b.add("Transpose", scores), [0])
    limits = most, [DETECTION_OVERLAP], [design.least_score]
    kept = b.add("NonMaxSuppression", b.add("Unsqueeze", boxes, [0]), by_class, *limits)
    kept_scores = b.add("GatherND", by_class, kept)
    count = b.add("Min", b.add("Shape", kept_scores), most)
    best_scores, best = b.add_several("TopK", 2, kept_scores, count)
    kept = b.add("Gather", kept, best)
    found = b.add("Gather", boxes, b.add("Gather", kept, 2, axis=1))
    labels = b.add("Cast", b.add("Gather", kept, [1], axis=1), to=TensorProto.FLOAT)
    return b.add("Concat", found, b.add("Unsqueeze", best_scores, [1]), labels, axis=1)
