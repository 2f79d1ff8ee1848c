import numpy as np
import pytest
from hypothesis import given, strategies
from mindspore import Tensor
from scipy.special import log_softmax

from thorflow.settings import Augmentation
from thorflow.workloads.classification.mixing import (
    MixedAccuracy,
    MixedCrossEntropy,
    mixed_batches,
)

LABELS = np.int32([0, 1, 2, 2])
# Each image is filled with its label, so a mixed one's mean tells what it holds.
IMAGES = np.broadcast_to(LABELS[:, None, None, None], (4, 8, 8, 3)).astype(np.float32)


def batches(count, seed=0, first=0, **settings):
    plain = ((IMAGES, LABELS) for _ in range(count))
    return list(mixed_batches(plain, Augmentation(**settings), 3, seed, 0, first))


@given(strategies.integers(0, 2**31), strategies.sampled_from([(0.8, 0), (0, 1), (0.8, 1)]))
def test_a_target_is_what_its_image_holds_and_depends_only_on_its_place(seed, strengths):
    settings = dict(zip(("mixup", "cutmix"), strengths, strict=True))
    whole = batches(3, seed, **settings)
    for images, targets in whole:
        assert images.dtype == np.float32
        np.testing.assert_allclose(targets.sum(1), 1, atol=1e-6)
        np.testing.assert_allclose(images.mean((1, 2, 3)), targets @ np.arange(3), atol=1e-5)
    np.testing.assert_equal(batches(1, seed, first=2, **settings), whole[2:])


def test_with_both_each_takes_about_half_of_the_batches():
    blended = [
        np.ptp(images[0]) == 0 and 0 < images[0].mean() < 2
        for images, _ in batches(400, mixup=1, cutmix=1)
    ]
    assert 0.4 < np.mean(blended) < 0.6


@pytest.mark.usefixtures("mindspore_here")
def test_the_loss_is_the_two_labels_smoothed_losses_in_their_shares():
    logits = np.random.default_rng(0).standard_normal((4, 3), np.float32)
    own, other = np.eye(3)[LABELS], np.eye(3)[LABELS[::-1]]
    losses = [
        -(np.where(t, 0.9, 0.05) * log_softmax(logits, 1)).sum(1).mean() for t in (own, other)
    ]
    targets = Tensor(np.float32(0.7 * own + 0.3 * other))
    loss = MixedCrossEntropy(0.1)(Tensor(logits), targets)
    assert float(loss) == pytest.approx(0.7 * losses[0] + 0.3 * losses[1], rel=1e-5)
    named = targets.asnumpy()[np.arange(4), logits.argmax(1)]
    assert float(MixedAccuracy()(Tensor(logits), targets)) == pytest.approx(named.mean())
