from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mindspore import Tensor
from scipy.special import log_softmax
from sklearn.utils.class_weight import compute_class_weight

from thorflow.data.order import SampleOrder
from thorflow.errors import InputError
from thorflow.recipes.load import load_settings
from thorflow.training.loss import SmoothedCrossEntropy
from thorflow.workloads.classification.balance import emphasis, sampling_weights
from thorflow.workloads.classification.weighted_loss import WeightedCrossEntropy

CLASSES = ("common", "less", "rare")
LABELS = np.repeat([0, 1, 2], [900, 90, 10])


def emphasis_of(**settings):
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    return emphasis(load_settings(None, overrides), CLASSES, LABELS)


@given(st.integers(0, 99), st.sampled_from([0.5, 1]), st.sampled_from([1000, 300]))
def test_an_epoch_holds_each_image_as_often_as_its_weight(epoch, balance, window):
    weights = sampling_weights(LABELS, balance)
    order = SampleOrder(len(LABELS), 100, 1, window, weights)
    with mock.patch("thorflow.data.order.BLOCK", 100):
        drawn = np.concatenate([order.take(10 * epoch + step)[0] for step in range(10)])
    assert np.abs(np.bincount(drawn, minlength=1000) - weights).max() < 1
    wanted = np.bincount(LABELS) ** (1.0 - balance)
    np.testing.assert_allclose(np.bincount(LABELS[drawn]), 1000 * wanted / wanted.sum(), atol=25)


def test_balanced_weights_are_scikit_learn_s():
    expected = compute_class_weight("balanced", classes=np.arange(3), y=LABELS)
    np.testing.assert_allclose(emphasis_of(train__balanced_loss="weights").weights, expected)


def test_the_loss_makes_up_only_for_what_the_sampling_leaves():
    for kind in ("weights", "logits"):
        even = emphasis_of(train__balanced_loss=kind, data__balanced_sampling=1)
        np.testing.assert_allclose(even, [[1, 1, 1], [0, 0, 0]], atol=1e-9)


def test_a_weight_for_no_class_is_refused():
    with pytest.raises(InputError, match=r"names Rare, but .* It has common, less, rare\."):
        emphasis_of(train__class_weights={"Rare": 5})


@pytest.mark.usefixtures("mindspore_here")
def test_the_weighted_loss():
    logits = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    labels = np.array([0, 2, 1, 0], np.int32)

    def loss(chosen, smoothing, targets=labels):
        return float(WeightedCrossEntropy(chosen, 3, smoothing)(Tensor(logits), Tensor(targets)))

    chosen = emphasis_of(train__balanced_loss="logits", train__class_weights={"rare": 11})
    each = -log_softmax(logits + np.log([900, 90, 10]), axis=1)[np.arange(4), labels]
    expected = pytest.approx((each * [1, 11, 1, 1]).mean() / 1.1, rel=1e-5)
    assert loss(chosen, 0) == expected
    assert loss(chosen, 0, np.eye(3, dtype=np.float32)[labels]) == expected
    plain = float(SmoothedCrossEntropy(0.2)(Tensor(logits), Tensor(labels)))
    assert loss(emphasis_of(train__class_weights={"rare": 1}), 0.2) == pytest.approx(plain, 1e-5)
