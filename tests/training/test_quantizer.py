import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.strategies import quantized_column
from thorflow.parallel.quantizer import Quantizer

BITS = st.sampled_from([1, 2, 4, 8])


@given(st.lists(st.integers(1, 40), max_size=6), BITS, st.integers(0, 99))
def test_it_matches_numpy_and_really_packs(lengths, bits, seed):
    columns = [np.random.default_rng([seed, n]).normal(size=n).astype(np.float32) for n in lengths]
    quantizer = Quantizer(np.array(lengths, int), bits)
    message = quantizer.encode(np.concatenate([np.zeros(0, np.float32), *columns]))
    assert message.nbytes == 8 * len(lengths) + np.ceil(sum(lengths) * bits / 8)
    expected = [
        value for column in columns for value in quantized_column(column.astype(float), bits)
    ]
    np.testing.assert_allclose(quantizer.decode(message), expected, atol=1e-5)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
@pytest.mark.parametrize("value", [0, -3, 2])
def test_a_constant_column_survives(bits, value):
    quantizer, values = Quantizer(np.array([5]), bits), np.full(5, value, np.float32)
    np.testing.assert_array_equal(quantizer.decode(quantizer.encode(values)), values)
