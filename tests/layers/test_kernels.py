"""The C++ kernels, called directly, at each vector width and with odd thread counts."""

import ctypes
import logging
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests import reference
from tests.reference import assert_close
from tests.support import needs_compiler
from thorflow.layers.choice import choose_layers
from thorflow.layers.kernels import build, processor

pytestmark = [
    pytest.mark.cpu_only,
    needs_compiler,
]


def last(x):
    return np.moveaxis(x, 1, -1)


def as_bfloat16(x):
    fraction, exponent = np.frexp(x.astype(np.float32))
    return np.ldexp(np.round(fraction * 256) / 256, exponent)


shapes = st.tuples(st.integers(1, 5), st.integers(1, 13), st.integers(1, 13))
threads = st.integers(1, 3)


def check_convolution(call, shape, inputs, outputs, size, stride, threads, half, tolerance=3e-5):
    random = np.random.default_rng(0)
    x = random.normal(size=(shape[0], inputs, *shape[1:]))
    weight = random.normal(size=(outputs, inputs, size, size))
    rounded = as_bfloat16 if half else np.asarray
    y, backward = reference.convolution(rounded(x), rounded(weight), stride, size // 2)
    dy = random.normal(size=y.shape)
    dx, dweight = backward(rounded(dy))
    window = [size, stride, half]
    gradient_inputs = last(dy), weight, window, last(x)
    for name, given_inputs, expected in (
        ("Convolve", (last(x), weight, window), last(y)),
        ("ConvolveInputGradient", gradient_inputs, last(dx)),
        ("ConvolveWeightGradient", gradient_inputs, dweight),
    ):
        assert_close(call(name, given_inputs, [expected.shape], threads)[0], expected, tolerance)


channels = st.sampled_from([3, 16, 21, 48, 80])
filters = st.sampled_from([16, 48, 80])


@given(shapes, channels, filters, st.sampled_from([1, 3, 7]), st.integers(1, 2), threads)
@example((2, 2, 1), 600, 304, 1, 1, 2)
@example((4, 13, 13), 16, 16, 1, 1, 2)
def test_any_convolution(call, shape, inputs, outputs, size, stride, threads):
    check_convolution(call, shape, inputs, outputs, size, stride, threads, half=False)


widths = st.sampled_from([16, 32, 48, 64, 128])


@settings(max_examples=20)
@given(
    st.tuples(st.integers(4, 9), st.integers(7, 14), st.integers(7, 14)),
    widths,
    widths,
    threads,
    st.booleans(),
)
def test_winograd_convolution(call, shape, inputs, outputs, threads, half):
    # In bfloat16 the transformed operands are rounded too.
    check_convolution(call, shape, inputs, outputs, 3, 1, threads, half, 4e-2 if half else 3e-5)


@given(shapes, channels, filters, st.sampled_from([(1, 1), (1, 2), (3, 2), (7, 2)]), threads)
@example((4, 7, 1), 16, 48, (3, 2), 2)
def test_bfloat16_rounds_the_operands_and_nothing_else(
    call, shape, inputs, outputs, window, threads
):
    check_convolution(call, shape, inputs, outputs, *window, threads, half=True)


@given(shapes, st.booleans(), st.booleans(), st.sampled_from([0, 300]), threads)
def test_batch_norm(call, shape, relu, add, offset, threads):
    random, axes = np.random.default_rng(1), (0, 1, 2)
    x, dy, shortcut = random.normal(size=(3, shape[0] + 3, *shape[1:], 32))
    x = (x + offset).astype(np.float32).astype(np.float64)
    gamma, beta, mean, variance = random.uniform(0.5, 2, (4, 32))
    deviation = np.sqrt(x.var(axes) + 1e-5)
    unit = (x - x.mean(axes)) / deviation
    y = unit * gamma + beta + add * shortcut
    inputs = x, gamma, beta, mean, variance, shortcut, np.array([relu, add, 1e-5])
    out = call("Normalize", inputs, [x.shape, (4, 32), 32, 32], threads)
    assert_close(out[0], np.maximum(y, 0) if relu else y)
    assert_close(out[2], 0.9 * mean + 0.1 * x.mean(axes))
    assert_close(out[3], 0.9 * variance + 0.1 * x.var(axes, ddof=1))

    passed = dy * (out[0] > 0) if relu else dy
    dx = gamma / deviation * (passed - passed.mean(axes) - unit * (passed * unit).mean(axes))
    inputs = dy, x, out[0], out[1], shortcut, np.array([relu, add, 1e-5])
    out = call("NormalizeGradient", inputs, [x.shape, 32, 32, x.shape], threads)
    assert_close(out[0], dx, 1e-3)
    assert_close(out[1], (passed * unit).sum(axes), 1e-3)
    assert_close(out[2], passed.sum(axes))
    np.testing.assert_allclose(out[3], passed * add, atol=1e-6)


def test_a_nan_gets_through_relu_and_pooling(call):
    x, ones = np.ones((1, 2, 2, 16)), np.ones(16)
    x[0, 0, 0] = np.nan
    inputs = x, ones, ones, ones, ones, x, np.array([1, 0, 1e-5])
    assert np.isnan(call("NormalizeInference", inputs, [x.shape], 1)[0][0, 0, 0]).all()
    assert np.isnan(call("MaxPool", (x, [3, 2]), [(1, 1, 1, 16)], 1)[0]).all()


@given(shapes, channels, st.sampled_from([1, 3]), st.sampled_from([7, 128]), threads)
def test_patch_moments_of_the_first_images(call, shape, inputs, size, block, threads):
    x = np.random.default_rng(2).normal(size=(shape[0] + 1, inputs, *shape[1:]))
    rows = reference.patches(x[:-1], (size, size), (2, 2), [(size // 2,) * 2] * 2)
    depth = rows.shape[-1]
    width = min(block, depth)
    blocks = -(-depth // width), width, width
    (out,) = call("PatchMoments", (last(x), [size, 2, shape[0]]), [blocks], threads)
    assert_close(reference.from_blocks(out, depth), reference.block_moments(rows, block))


def test_without_a_compiler_one_line_says_why(monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with caplog.at_level(logging.WARNING):
        assert build.library.__wrapped__() is None
    (line,) = caplog.messages
    assert "standard operators" in line and "no-such-compiler" in line


def test_onednn_runs_where_it_is_chosen_and_repeats_bit_for_bit(call):
    count = ctypes.CDLL(str(call.path)).LayersRunByOneDnn
    random = np.random.default_rng(3)
    x, dy = random.normal(size=(2, 6, 40, 40, 64))  # so large that it goes in pieces
    inputs = dy, random.normal(size=(64, 64, 3, 3)), [3, 1, 0], x
    if call.back_end != "onednn":
        inputs = dy[:1, :4], *inputs[1:3], x[:1, :4]
    before = count()
    first, again = (call("ConvolveWeightGradient", inputs, [(64, 64, 3, 3)], 2) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert count() - before == 2 * (call.back_end == "onednn")
    if call.back_end == "onednn":
        check_convolution(call, (6, 40, 40), 64, 64, 3, 1, 2, half=False)


@pytest.mark.parametrize(("machine", "named"), [("aarch64", True), ("x86_64", False)])
def test_a_processor_that_they_do_not_use_in_full_is_named(monkeypatch, machine, named):
    monkeypatch.setattr(processor.platform, "machine", lambda: machine)
    assert ("ARM" in (processor.warning_of_slower_kernels() or "")) is named


@pytest.fixture
def with_features(monkeypatch):
    def pretend(flags):
        monkeypatch.setattr(processor, "_features", flags.split)
        monkeypatch.setattr(processor, "has_bfloat16", lambda: "avx512_bf16" in flags)
        processor.choose_back_ends.cache_clear()

    yield pretend
    monkeypatch.undo()
    processor.choose_back_ends.cache_clear()
    processor.use_onednn(build.library(), processor.choose_back_ends())


@pytest.mark.parametrize(
    ("flags", "half", "onednn"),
    [("avx512_bf16", True, False), ("avx512_bf16 amx_bf16", True, True), ("avx2", False, False)],
)
def test_the_features_choose_precision_and_back_end(with_features, flags, half, onednn):
    with_features(flags)
    assert choose_layers().bfloat16 is half
    assert any(processor.choose_back_ends()) is onednn
    assert choose_layers(precision="bfloat16").bfloat16


def test_without_onednn_amx_gets_float32_and_one_line_says_why(with_features, monkeypatch, caplog):
    with_features("avx512_bf16 amx_bf16")
    monkeypatch.setattr(processor, "_shipped_onednn", lambda: Path("absent.so"))
    assert not choose_layers().bfloat16
    (line,) = caplog.messages
    assert "AMX" in line and "absent.so" in line
