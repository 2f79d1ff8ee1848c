"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019), as timm applies them to a batch.

Each image is mixed with the one at the other end of its batch, and its target with that one's.
"""

import math
from contextlib import closing

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from thorflow.settings import Augmentation
from thorflow.training.feeding import Batches

_STREAM = 2  # The sample order has 0 and 1.


def mixed_batches(
    batches: Batches, settings: Augmentation, outputs: int, seed: int, rank: int, first: int
) -> Batches:
    """With a probability for each output in place of a label. `first` numbers the first batch."""
    with closing(batches):
        for number, (images, labels) in enumerate(batches, first):
            random = np.random.default_rng([seed, number, _STREAM, rank])
            mixed, own_share = mix(images, settings, random)
            targets = np.zeros((len(labels), outputs), np.float32)
            rows = np.arange(len(labels))
            targets[rows, labels] += own_share
            targets[rows, labels[::-1]] += 1 - own_share
            yield mixed, targets


def mix(
    images: np.ndarray, settings: Augmentation, random: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The mixed images, and the share of each that is its own."""
    if not settings.cutmix or (settings.mixup and random.random() < 0.5):
        own = float(random.beta(settings.mixup, settings.mixup))
        return own * images + (1 - own) * images[::-1], own
    size = images.shape[1]
    half = size * math.sqrt(1 - random.beta(settings.cutmix, settings.cutmix)) / 2
    centre = random.uniform(0, size, (2, 1))
    (top, bottom), (left, right) = (
        (centre + np.array([-half, half])).round().clip(0, size).astype(int)
    )
    mixed = images.copy()
    mixed[:, top:bottom, left:right] = images[::-1, top:bottom, left:right]
    return mixed, 1 - (bottom - top) * (right - left) / size**2


class MixedCrossEntropy(nn.Cell):
    """For targets that are probabilities. They are smoothed as a label would be."""

    def __init__(self, smoothing: float) -> None:
        super().__init__()
        self.smoothing = smoothing

    def construct(self, logits: Tensor, targets: Tensor) -> Tensor:
        others = (1 - targets) * (self.smoothing / (logits.shape[-1] - 1))
        smoothed = targets * (1 - self.smoothing) + others
        return -(smoothed * ops.log_softmax(logits.to(ms.float32))).sum() / logits.shape[0]


class MixedAccuracy(nn.Cell):
    """The mean share of an image that belongs to the class that the network names."""

    def construct(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ops.gather_elements(targets, 1, ops.argmax(logits, 1).reshape(-1, 1)).mean()
