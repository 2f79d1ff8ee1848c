"""Boxes inside a graph, in float32. The last axis holds the corners."""

import numpy as np
from mindspore import Tensor, nn, ops

from thorflow.models.faster_rcnn.design import MOST_LOG_GROWTH, PROPOSAL_OVERLAP, DetectorShape


def halves(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return ops.split(boxes, 2, -1)


def encode(boxes: Tensor, references: Tensor) -> Tensor:
    low, high = halves(boxes)
    start, end = halves(references)
    sizes = end - start
    return ops.concat([(low + high - start - end) / (sizes * 2), ops.log((high - low) / sizes)], -1)


def decode(deltas: Tensor, references: Tensor) -> Tensor:
    shifts, growths = halves(deltas)
    start, end = halves(references)
    sizes = end - start
    centres = (start + end) / 2 + shifts * sizes
    radii = sizes * ops.exp(ops.minimum(growths, MOST_LOG_GROWTH)) / 2
    return ops.concat([centres - radii, centres + radii], -1)


def clip(boxes: Tensor, canvas: Tensor) -> Tensor:
    """To the canvas's (width, height). Each keeps at least a pixel."""
    low, high = halves(boxes)
    low = ops.minimum(ops.relu(low), canvas - 1)
    return ops.concat([low, ops.maximum(ops.minimum(high, canvas), low + 1)], -1)


def overlaps(boxes: Tensor, others: Tensor) -> Tensor:
    """Intersection over union, from (images, n, 4) and (images, m, 4) to (images, n, m)."""
    left, top, right, bottom = ops.split(boxes, 1, 2)
    x1, y1, x2, y2 = ops.split(others.transpose(0, 2, 1), 1, 1)
    across = ops.relu(ops.minimum(right, x2) - ops.maximum(left, x1))
    shared = across * ops.relu(ops.minimum(bottom, y2) - ops.maximum(top, y1))
    return shared / ((right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared)


def pick(rows: Tensor, indices: Tensor) -> Tensor:
    """Each image's rows at its own indices."""
    table = rows.reshape((-1, *rows.shape[2:]))
    return ops.gather(table, indices + _firsts(rows.shape[0], rows.shape[1]), 0)


@ops.constexpr
def _firsts(images: int, each: int) -> Tensor:
    return Tensor(each * np.arange(images, dtype=np.int32)[:, None])


class Proposals(nn.Cell):
    """From each anchor's objectness and deltas to the best boxes that survive non-maximum
    suppression. Where too few do, the rest are marked with 0."""

    def __init__(self, design: DetectorShape) -> None:
        super().__init__()
        self.anchors = Tensor(design.anchors())
        self.canvas = Tensor(np.array([design.width, design.height], np.float32))
        self.candidates = design.candidates()
        self.kept = design.kept()
        # In place of the scores, so that the operator's own sorting leaves equal ones in order.
        self.merits = Tensor(np.arange(self.candidates, 0, -1, dtype=np.float32))
        self.suppress = ops.NMSWithMask(PROPOSAL_OVERLAP)

    def construct(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        # Such a step is skipped anyway, but sorting and indexing must get through it.
        outputs = outputs.masked_fill(~ops.isfinite(outputs), 0.0)
        best = ops.topk(outputs[:, :, 0], self.candidates)[1]
        anchors = ops.gather(self.anchors, best, 0)
        boxes = clip(decode(pick(outputs, best)[:, :, 1:], anchors), self.canvas)
        survives = ops.stack([self._survivors(boxes[image]) for image in range(boxes.shape[0])])
        merits, places = ops.topk(survives * self.merits, self.kept)
        return pick(boxes, places), ops.minimum(merits, 1.0)

    def _survivors(self, boxes: Tensor) -> Tensor:
        ranked = ops.concat([boxes, self.merits.unsqueeze(1)], 1)
        return self.suppress(ranked)[2].to(boxes.dtype)
