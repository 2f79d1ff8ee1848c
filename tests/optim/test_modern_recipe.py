"""AdamW, the cosine schedule, clipping and averaged weights, from settings, against NumPy."""

import numpy as np
import pytest
from mindspore import Tensor

from tests.networks import batch, plain_network, plain_reference, weights_of
from tests.reference import assert_close
from tests.strategies import AdamW
from thorflow.errors import InputError
from thorflow.optim.schedules import RunLength
from thorflow.recipes.load import load_settings
from thorflow.training.assemble import assemble_optimizer, assemble_step
from thorflow.training.loss import SmoothedCrossEntropy

pytestmark = pytest.mark.usefixtures("mindspore_here")

STEPS, SKIPPED = 5, 2


def step_for(network, chosen, **others):
    settings = load_settings(None, {"optimizer": chosen, "train.loss_scale.initial": 64}, others)
    return assemble_step(
        settings, network, SmoothedCrossEntropy(), RunLength(STEPS, STEPS), tuned=True
    )


@pytest.mark.parametrize(("name", "warmup"), [("adamw", True), ("sgd", False)])
def test_steps_and_their_average_equal_numpy(name, warmup):
    clip_norm = 3.4
    chosen = {
        "name": name,
        "rate": {"peak": 0.003, "shape": "cosine"},
        "momentum": 0,
        "weight_decay": 2,
        "no_decay": ["*.bias"],
        "adam": {"epsilon": 1e-3},
        "clip_norm": clip_norm,
        "ema": {"decay": 0.3, "warmup": warmup},
    }
    network = plain_network()
    step = step_for(network, chosen)
    first = weights_of(network)
    weights, averages = dict(first), dict(first)
    rules = {key: AdamW(epsilon=1e-3) for key in weights}
    norms = []
    for index in range(STEPS):
        images, labels = batch(index)
        step(Tensor(images * np.nan if index == SKIPPED else images), Tensor(labels))
        if index == SKIPPED:
            continue
        gradients = plain_reference(weights, images, labels)[1]
        norms.append(np.sqrt(sum((gradient**2).sum() for gradient in gradients.values())))
        rate = 0.003 * (1 + np.cos(np.pi * (index + 1) / (STEPS + 1))) / 2
        kept = min(0.3, (1 + index) / (10 + index)) if warmup else 0.3
        for key, weight in weights.items():
            gradient = gradients[key] * min(1, clip_norm / norms[-1])
            decay = 0 if key.endswith(".bias") else 2
            by_sgd = weight - rate * (gradient + decay * weight)
            by_adamw = rules[key].step(weight, gradient, rate, decay)
            weights[key] = by_adamw if name == "adamw" else by_sgd
            averages[key] = kept * averages[key] + (1 - kept) * weights[key]
    assert min(norms) < clip_norm < max(norms), norms
    for actual, expected in ((weights_of(network), weights), (step.weights(), averages)):
        for key in first:
            assert_close(actual[key] - first[key], expected[key] - first[key], 1e-3)


def test_settings_that_would_do_nothing_or_harm_are_refused():
    with pytest.raises(InputError, match="cosine takes no power"):
        load_settings(None, {"optimizer.rate": {"shape": "cosine", "power": 2}})
    averaged = {"name": "sgd", "ema": {"decay": 0.9}}
    with pytest.raises(InputError, match=r"optimizer\.ema\.decay does not go with"):
        step_for(plain_network(), averaged, exchange={"name": "block_momentum"})
    clipped = load_settings(None, {"optimizer.clip_norm": 1})
    with pytest.raises(InputError, match=r"optimizer\.clip_norm can't cover .*first\.weight"):
        assemble_optimizer(
            clipped, plain_network(), RunLength(1, 1), False, by_rows=["first.weight"]
        )
