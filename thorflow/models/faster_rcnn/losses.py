"""What a detector trains on: a sample of the anchors, and a sample of the regions."""

import mindspore as ms
from mindspore import Tensor, nn, ops

from thorflow.models.faster_rcnn import boxes
from thorflow.models.faster_rcnn.host import PADDING, POSITIVE, UNUSED
from thorflow.models.faster_rcnn.network import FasterRcnn, Trunk
from thorflow.tensors.flat_buffer import Tensors

_POSITIVE_FROM = 0.5
_SMOOTH_BELOW = 1 / 9


def smooth_l1(errors: Tensor) -> Tensor:
    """Summed over the last axis."""
    size = ops.abs(errors)
    near = ops.minimum(size, _SMOOTH_BELOW)
    return (near * near / (2 * _SMOOTH_BELOW) + size - near).sum(-1)


def anchor_losses(outputs: Tensor, labels: Tensor, deltas: Tensor) -> Tensors:
    """Objectness and box, each divided by the number of sampled anchors."""
    used = (labels != UNUSED).to(ms.float32)
    positive = (labels == POSITIVE).to(ms.float32)
    logits = outputs[:, :, 0]
    softplus = ops.relu(logits) + ops.log1p(ops.exp(-ops.abs(logits)))
    count = ops.maximum(used.sum(), 1.0)
    objectness = ((softplus - logits * positive) * used).sum()
    return objectness / count, (smooth_l1(outputs[:, :, 1:] - deltas) * positive).sum() / count


def region_losses(logits: Tensor, deltas: Tensor, labels: Tensor, targets: Tensor) -> Tensors:
    """Class and box. A label is 0 for background, and −1 for a region that doesn't count."""
    used = (labels >= 0).to(ms.float32)
    positive = (labels > 0).to(ms.float32)
    truth = ops.one_hot(
        ops.maximum(labels, 0), logits.shape[1], Tensor(1.0, ms.float32), Tensor(0.0, ms.float32)
    )
    count = ops.maximum(used.sum(), 1.0)
    entropy = -((truth * ops.log_softmax(logits, 1)).sum(1) * used).sum()
    return entropy / count, (smooth_l1(deltas - targets) * positive).sum() / count


def sample_regions(
    proposals: Tensor, are_real: Tensor, truths: Tensor, labels: Tensor, luck: Tensor, count: int
) -> Tensors:
    """`count` boxes of each image, their labels, and the true boxes that they match best.

    The true boxes join the proposals. At most a quarter are positive. Those with the most `luck`,
    which differs for each and lies between 0 and 1, are taken.
    """
    candidates = ops.concat([proposals, truths], 1)
    are_real = ops.concat([are_real, (labels > 0).to(ms.float32)], 1)
    iou = boxes.overlaps(candidates, truths) * (labels != PADDING).to(ms.float32).unsqueeze(1)
    matches = ops.argmax(iou, 2).to(ms.int32)
    is_on_a_box = (ops.amax(iou, 2) >= _POSITIVE_FROM).to(ms.float32)
    classes = boxes.pick(labels, matches).to(ms.float32) * is_on_a_box
    positive = (classes > 0).to(ms.float32) * are_real
    least_luck = ops.topk(positive * luck, max(1, count // 4))[0][:, -1:]
    positive = positive * (luck >= least_luck).to(ms.float32)
    usable = positive + (1 - is_on_a_box) * are_real
    chosen = ops.topk(positive + usable + luck * 0.5, count)[1]
    region_labels = boxes.pick((classes + 1) * usable - 1, chosen).to(ms.int32)
    matched = boxes.pick(truths, boxes.pick(matches, chosen))
    return boxes.pick(candidates, chosen), region_labels, matched


class Losses(nn.Cell):
    """From a batch to its four losses. Those of a part that it does not train are 0.

    With `proposer`, the proposals come from that trunk's features.
    """

    def __init__(
        self,
        detector: FasterRcnn,
        regions: int,
        trains_rpn: bool = True,
        trains_head: bool = True,
        proposer: Trunk | None = None,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.detector = detector
        self.proposer = proposer
        self.regions = regions
        self.trains_rpn = trains_rpn
        self.trains_head = trains_head
        self.zero = Tensor(0, ms.float32)

    def construct(
        self,
        images: Tensor,
        anchors: Tensor,
        anchor_labels: Tensor,
        anchor_deltas: Tensor,
        truths: Tensor,
        labels: Tensor,
        luck: Tensor,
    ) -> Tensors:
        levels = self.detector.trunk(images)
        outputs = self.detector.rpn(levels if self.proposer is None else self.proposer(images))
        of_rpn = of_head = self.zero, self.zero
        if self.trains_rpn:
            of_rpn = anchor_losses(boxes.pick(outputs, anchors), anchor_labels, anchor_deltas)
        if self.trains_head:
            proposals, are_real = self.detector.propose(ops.stop_gradient(outputs))
            count = min(self.regions, luck.shape[1])
            sampled = sample_regions(proposals, are_real, truths, labels, luck, count)
            regions, classes, matched = ops.stop_gradient(sampled)
            logits, deltas = self.detector.head(levels, regions)
            targets = boxes.encode(matched, regions).reshape(-1, 4) * self.detector.delta_weights
            of_head = region_losses(logits, deltas, classes.reshape(-1), targets)
        return of_rpn + of_head


class Named(nn.Cell):
    """A step's `loss`, for a network that gives the losses itself."""

    output_names = ("objectness", "proposal_box", "class", "box")

    def construct(self, losses: Tensors) -> Tensors:
        return losses
