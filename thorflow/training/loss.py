"""What a batch is scored by: cross-entropy with label smoothing, and top-1 accuracy."""

import mindspore as ms
from mindspore import Tensor, nn, ops


class SmoothedCrossEntropy(nn.Cell):
    """The true class gets 1 − smoothing, and the other classes share the rest."""

    def __init__(self, smoothing: float = 0.0) -> None:
        super().__init__()
        self.smoothing = smoothing

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        classes = logits.shape[-1]
        true = Tensor(1 - self.smoothing, ms.float32)
        other = Tensor(self.smoothing / (classes - 1), ms.float32)
        targets = ops.one_hot(labels, classes, true, other)
        return -(targets * ops.log_softmax(logits.to(ms.float32))).sum() / logits.shape[0]


class Accuracy(nn.Cell):
    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return (ops.argmax(logits, 1).to(labels.dtype) == labels).to(ms.float32).mean()


class BinaryCrossEntropy(nn.Cell):
    """The sum over the classes, each of which a sample has or lacks."""

    def construct(self, logits: Tensor, flags: Tensor) -> Tensor:
        pairs = ops.stack((ops.zeros_like(flags), logits.to(ms.float32)), 2).reshape(-1, 2)
        targets = ops.stack((1 - flags, flags), 2).reshape(-1, 2)
        return -(targets * ops.log_softmax(pairs)).sum() / logits.shape[0]


class SmoothAbsoluteError(nn.Cell):
    """Charbonnier's loss: squared below `bend`, and absolute above it."""

    def __init__(self, bend: float) -> None:
        super().__init__()
        self.bend = bend

    def construct(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors = outputs.to(ms.float32) - targets
        return ops.sqrt(errors * errors + self.bend**2).mean() - self.bend
