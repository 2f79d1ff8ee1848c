"""The kernels that run whole blocks, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import reference
from tests.reference import assert_close
from thorflow.layers.fused import Role
from thorflow.layers.kernels.operators import ResidualTable

pytestmark = pytest.mark.cpu_only

EPSILON = 1e-3
# A stem with pooling, a bottleneck with a projection, and a basic block without.
UNITS = (
    (Role.POOLED_END, 16, 3, 1),
    (Role.PROJECTION, 32, 1, 2),
    (Role.INNER, 16, 1, 1),
    (Role.INNER, 16, 3, 2),
    (Role.SHORTCUT_END, 32, 1, 1),
    (Role.INNER, 32, 3, 1),
    (Role.SHORTCUT_END, 32, 3, 1),
)
AXES = (0, 2, 3)


class Network:
    """Channels first. Each part returns its output, and a function from dy to dx."""

    def __init__(self, random, batch_statistics):
        self.batch_statistics = batch_statistics
        inputs = (3, 16, 16, 16, 16, 32, 32)
        self.weights = [
            random.normal(size=(filters, count, size, size)) / (size * count**0.5)
            for count, (_, filters, size, _) in zip(inputs, UNITS, strict=True)
        ]
        self.gammas, self.variances, self.betas, self.means = (
            [random.uniform(*span, unit[1]) for unit in UNITS]
            for span in ((0.5, 2), (0.5, 2), (-0.3, 0.3), (-0.3, 0.3))
        )
        self.found = [{} for _ in UNITS]

    def unit(self, index, x):
        _, _, size, stride = UNITS[index]
        found, gamma = self.found[index], self.gammas[index][:, None, None]
        z, convolve_back = reference.convolution(x, self.weights[index], stride, size // 2)
        found["mean"] = 0.9 * self.means[index] + 0.1 * z.mean(AXES)
        found["variance"] = 0.9 * self.variances[index] + 0.1 * z.var(AXES, ddof=1)
        found["patches"] = reference.patches(x, (size,) * 2, (stride,) * 2, [(size // 2,) * 2] * 2)
        running = self.means[index], self.variances[index]
        mean, variance = (z.mean(AXES), z.var(AXES)) if self.batch_statistics else running
        deviation = np.sqrt(variance + EPSILON)[:, None, None]
        unit = (z - mean[:, None, None]) / deviation

        def back(dy):
            found["gamma"], found["beta"] = (dy * unit).sum(AXES), dy.sum(AXES)
            if self.batch_statistics:
                along = (dy * unit).mean(AXES, keepdims=True)
                dy = dy - dy.mean(AXES, keepdims=True) - unit * along
            found["dz"] = dy * gamma / deviation
            dx, found["weight"] = convolve_back(found["dz"])
            return dx

        return unit * gamma + self.betas[index][:, None, None], back

    def chain(self, indices, x):
        """With ReLU between the units."""
        y, back = self.unit(indices[0], x)
        if len(indices) == 1:
            return y, back
        out, rest_back = self.chain(indices[1:], np.maximum(y, 0))
        return out, lambda dy: back(rest_back(dy) * (y > 0))

    def block(self, branch, projection, x):
        y, back = self.chain(branch, x)
        shortcut, shortcut_back = self.unit(projection, x) if projection else (x, np.asarray)
        out = np.maximum(y + shortcut, 0)
        return out, lambda dy: back(dy * (out > 0)) + shortcut_back(dy * (out > 0))

    def __call__(self, x):
        stem, stem_back = self.unit(0, x)
        pooled, pool_back = max_pool(np.maximum(stem, 0))
        middle, middle_back = self.block((2, 3, 4), 1, pooled)
        y, back = self.block((5, 6), None, middle)
        return y, lambda dy: stem_back(pool_back(middle_back(back(dy))) * (stem > 0))


def max_pool(x):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-1)
    height, width = x.shape[2:]
    taps = [np.s_[..., i : i + height : 2, j : j + width : 2] for i, j in np.ndindex(3, 3)]
    seen = np.stack([padded[tap] for tap in taps])

    def back(dy):
        dx = np.zeros_like(padded)
        for index, tap in enumerate(taps):
            dx[tap] += dy * (seen.argmax(0) == index)
        return dx[..., 1:-1, 1:-1]

    return seen.max(0), back


def last(x):
    return np.moveaxis(x, 1, -1)


def forward(call, table, network, x, threads):
    learnt = [*network.weights, *network.gammas, *network.betas]
    fixed = [np.array([EPSILON]), *network.means, *network.variances]
    shapes = table.shapes(list(last(x).shape), call.path)
    return call("Residual", [table.rows().tolist(), *fixed, last(x), *learnt], shapes, threads)


def both_passes(call, shape, threads, half, batch_statistics):
    """Pairs of what the kernels give and what NumPy does."""
    random = np.random.default_rng(3)
    network, x = Network(random, batch_statistics), random.normal(size=(shape[0], 3, *shape[1:]))
    y, back = network(x)
    dy = random.normal(size=y.shape)
    dx = back(dy)
    table = ResidualTable(UNITS, half, batch_statistics, has_backward=True, wants_dx=True)
    out, kept, *statistics = forward(call, table, network, x, threads)
    yield out, last(y)
    if batch_statistics:
        expected = [unit[name] for name in ("mean", "variance") for unit in network.found]
        yield from zip(statistics, expected, strict=True)

    probes = [np.zeros(size) for size in ((2, 100, 100), (1, 16, 16), 2)]
    inputs = [last(x), *network.weights, *network.gammas, *network.betas, *probes]
    patches = [0 if index == 3 else -1 for index in range(len(UNITS))]
    given_inputs = [table.rows().tolist(), patches, kept, last(dy), *inputs]
    *gradients, a, g, _ = call("ResidualGradient", given_inputs, [t.shape for t in inputs], threads)
    expected = [unit[name] for name in ("weight", "gamma", "beta") for unit in network.found]
    yield from zip(gradients, [last(dx), *expected], strict=True)
    probed = network.found[3]
    yield reference.from_blocks(a, 144), reference.block_moments(probed["patches"], 100)
    yield g[0], reference.block_moments(last(probed["dz"]), 16)


shapes = st.tuples(st.integers(2, 4), st.integers(9, 30), st.integers(9, 30))


@settings(max_examples=8)
@given(shapes, st.integers(1, 3), st.booleans())
def test_outputs_gradients_and_factors_in_float32(call, shape, threads, batch_statistics):
    for actual, expected in both_passes(call, shape, threads, False, batch_statistics):
        assert_close(actual, expected, 1e-3)


def test_bfloat16_points_the_same_way(call):
    """Rounding flips some ReLUs, so single entries differ."""
    for actual, expected in both_passes(call, (4, 30, 29), 2, True, True):
        assert np.linalg.norm(actual - expected) < 0.3 * np.linalg.norm(expected)


def test_inference_reuses_memory_and_gives_the_same(call):
    random = np.random.default_rng(4)
    network, x = Network(random, False), random.normal(size=(3, 3, 17, 22))
    assert_close(forward(call, ResidualTable(UNITS, False), network, x, 2)[0], last(network(x)[0]))
