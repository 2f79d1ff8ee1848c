"""How much each class counts: in the order of the samples, and in the loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thorflow.errors import InputError
from thorflow.settings import Settings


class ClassWeights(NamedTuple):
    """A number for each class."""

    weights: np.ndarray
    """Factors for an image's loss. Their mean over an epoch's images is 1."""
    offsets: np.ndarray
    """Added to the logits in training (Menon et al., 2021: logit adjustment)."""


def sampling_weights(labels: np.ndarray, balance: float) -> np.ndarray:
    """How often an epoch holds each image, on average."""
    weights = np.bincount(labels)[labels].astype(float) ** -balance
    return weights / weights.mean()


def emphasis(settings: Settings, classes: Sequence[str], labels: np.ndarray) -> ClassWeights | None:
    """The loss makes up only for the imbalance that the sampling leaves."""
    train = settings.train
    if not (train.balanced_loss or train.class_weights):
        return None
    check_class_weights(settings, classes)
    shares = _drawn_shares(settings, len(classes), labels)
    weights = np.array([train.class_weights.get(name, 1.0) for name in classes])
    if train.balanced_loss == "weights":
        weights /= shares
    offsets = np.log(shares / shares.max()) * (train.balanced_loss == "logits")
    return ClassWeights(weights / (weights @ shares), offsets)


def learnt_shares(settings: Settings, classes: Sequence[str], labels: np.ndarray) -> np.ndarray:
    """The logarithm of each class's share, as the raw logits assume it after this training."""
    shares = np.log(_drawn_shares(settings, len(classes), labels))
    if given := emphasis(settings, classes, labels):
        shares += np.log(given.weights) - given.offsets
    return shares


def _drawn_shares(settings: Settings, classes: int, labels: np.ndarray) -> np.ndarray:
    weights = sampling_weights(labels, settings.data.balanced_sampling)
    drawn = np.bincount(labels, weights, minlength=classes)
    # A class without images counts as the rarest, so that its share has a logarithm.
    return np.maximum(drawn, drawn[drawn > 0].min()) / drawn.sum()


def check_class_weights(settings: Settings, classes: Sequence[str]) -> None:
    if unknown := sorted(settings.train.class_weights.keys() - set(classes)):
        raise InputError(
            f"train.class_weights names {', '.join(unknown[:10])}, but the data has no such class. "
            f"It has {', '.join(classes[:10])}{' and more' if len(classes) > 10 else ''}."
        )
