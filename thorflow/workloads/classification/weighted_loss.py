"""Cross-entropy for classes that count differently."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from thorflow.workloads.classification.balance import ClassWeights


class WeightedCrossEntropy(nn.Cell):
    """The targets are class numbers or probabilities. An image weighs what its classes do.

    The sum is divided by the number of images, not by their weights, so that it does not matter
    how a batch is shared among ranks.
    """

    def __init__(self, emphasis: ClassWeights, outputs: int, smoothing: float) -> None:
        super().__init__()
        spare = (0, outputs - len(emphasis.weights))
        self.class_weights = Tensor(np.pad(emphasis.weights, spare), ms.float32)
        self.offsets = Tensor(np.pad(emphasis.offsets, spare), ms.float32)
        # Smoothing goes by the classes' shares too. Spread evenly, it would swamp a rare class.
        self.prior = ops.softmax(self.offsets)
        self.outputs = outputs
        self.smoothing = smoothing

    def construct(self, logits: Tensor, targets: Tensor) -> Tensor:
        if targets.ndim == 1:
            targets = ops.one_hot(targets, self.outputs, Tensor(1.0), Tensor(0.0))
        others = (1 - targets) * self.prior
        others = others / others.sum(1, keepdims=True)
        smoothed = (1 - self.smoothing) * targets + self.smoothing * others
        losses = -(smoothed * ops.log_softmax(logits.to(ms.float32) + self.offsets)).sum(1)
        return (losses * (targets * self.class_weights).sum(1)).mean()
