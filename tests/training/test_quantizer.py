import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.strategies import quantized
from thorflow.parallel.quantizer import Quantizer
from thorflow.storage.migrations import rank_state_from_2

BITS = [1, 2, 4, 8]


def sent(values, bits, seed):
    quantizer = Quantizer(len(values), bits)
    return quantizer.decode(quantizer.encode(values.astype(np.float32), [seed]), [seed])


@given(st.integers(1, 700), st.sampled_from(BITS), st.integers(0, 99), st.integers(-30, 30))
def test_it_matches_numpy_and_really_packs(size, bits, seed, exponent):
    values = np.random.default_rng(seed).normal(size=size)
    message = Quantizer(size, bits).encode(values.astype(np.float32), [seed])
    assert message.nbytes == math.ceil(size / 256) * (4 + 32 * bits)
    found = sent(values * 10.0**exponent, bits, seed) / 10.0**exponent
    np.testing.assert_allclose(found, quantized(values, bits, [seed]), atol=4e-3)


@pytest.mark.parametrize("bits", BITS)
def test_zeros_stay_zeros(bits):
    assert not sent(np.zeros(300), bits, 0).any()


def test_no_part_of_a_heavy_tailed_gradient_is_held_back():
    values = np.random.default_rng(0).standard_t(3, 1024)
    mean = np.mean([sent(values, 1, seed) for seed in range(400)], axis=0)
    assert np.linalg.norm(mean - values) < 0.08 * np.linalg.norm(values)


@pytest.mark.parametrize("spikes", [1, 2, 3, 256])
def test_the_residual_stays_small(spikes):
    random = np.random.default_rng(0)
    residual = np.zeros(256)
    for step in range(500):
        residual[:spikes] += random.normal(size=spikes)
        residual -= sent(residual, 1, step)
    assert np.linalg.norm(residual) < 5 * math.sqrt(spikes)


def test_a_released_stripes_residual_is_not_lost():
    state = {"quantized.residual": np.ones(4), "quantized.stripe": np.array([2.0, 3.0])}
    assert rank_state_from_2(state, 1)["quantized.residual"].tolist() == [1, 3, 4, 1]
