"""The kernels against their formulas. A complex step gives each gradient exactly."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import erf

from tests.layers.token_cases import cases, run
from tests.reference import assert_close
from tests.support import needs_compiler

pytestmark = [pytest.mark.cpu_only, needs_compiler]
NUMPY = SimpleNamespace(
    erf=erf,
    exp=np.exp,
    tanh=np.tanh,
    einsum=lambda *given: np.einsum(*given, optimize=True),
    pad=lambda x, size: np.pad(x, ((0, 0), (size, size), (size, size), (0, 0))),
)
STEP = 1e-20


@settings(max_examples=6)
@given(
    st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9)),
    st.sampled_from([16, 48]),
    st.sampled_from([3, 5, 7]),
    st.booleans(),
    st.integers(1, 3),
)
@example((1, 13, 15), 16, 7, False, 2)
@example((1, 11, 9), 32, 3, True, 2)
def test_values_and_gradients(call, pixels, channels, size, half, threads):
    random = np.random.default_rng(0)
    tolerance = 3e-2 if half else 5e-5
    for case in cases(pixels, channels, size, half):
        inputs = [random.normal(size=shape) for shape in case.shapes]
        y = case.formula(NUMPY, *inputs)
        dy = random.normal(size=y.shape)
        found, gradients = run(call, case, inputs, dy, threads)
        assert_close(found, y, tolerance)
        for index, gradient in enumerate(gradients):
            direction = random.normal(size=gradient.shape)
            moved = [*inputs[:index], inputs[index] + 1j * STEP * direction, *inputs[index + 1 :]]
            slope = (case.formula(NUMPY, *moved).imag * dy).sum() / STEP
            error = abs((gradient * direction).sum() - slope)
            assert error <= 2 * tolerance * np.linalg.norm(gradient) + 1e-6, (case.kernel, index)


def test_large_scores_and_inputs_stay_finite_and_a_nan_gets_through(call):
    qkv = np.random.default_rng(0).normal(0, 100, (1, 1, 5, 48))
    assert np.isfinite(call("Attend", (qkv, [1, 0]), [(1, 1, 5, 16)], 1)).all()
    for curve in (1, 2):
        (y,) = call("Activate", (np.array([-1e4, 1e4, np.nan]), [curve]), [3], 1)
        np.testing.assert_array_equal(y, [0, 1e4, np.nan])
