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
