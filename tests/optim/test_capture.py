"""Factors of every kind of layer, against patches cut out one by one."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn

from tests import reference
from tests.reference import assert_close, block_moments, from_blocks
from thorflow.optim.capture import attach

pytestmark = pytest.mark.usefixtures("mindspore_here")

BLOCK = 5


def captured(network, shape, patches=None):
    """x, each sample's own dy, A, G and T, under a loss that is linear in the output."""
    random = np.random.default_rng(0)
    x = Tensor(random.normal(size=shape), ms.float32)
    (layer,) = attach(network, BLOCK, patches)
    dy = Tensor(random.normal(size=network(x).shape), ms.float32)
    layer.set_active(True)

    def loss(x, dy):
        return (network(x) * dy).sum() / x.shape[0] * 128

    probes = ms.jit(ms.grad(loss, None, list(layer.probes)))(x, dy)
    a, g, positions, _ = layer.factors(*(probe.asnumpy() for probe in probes), 128, shape[0])
    a, g = from_blocks(a, layer.a.dimension), from_blocks(g, layer.g.dimension)
    return x.asnumpy(), dy.asnumpy(), a, g, positions


CONVOLUTIONS = {
    "same, an odd pixel": (
        lambda: nn.Conv2d(3, 7, (3, 2), 2),
        (8, 7),
        ((3, 2), (2, 2), [(0, 1), (0, 1)]),
    ),
    "valid, dilated": (
        lambda: nn.Conv2d(3, 7, 3, (1, 2), "valid", dilation=2),
        (8, 9),
        ((3, 3), (1, 2), [(0, 0), (0, 0)], (2, 2)),
    ),
    "uneven padding": (
        lambda: nn.Conv2d(3, 7, 3, 1, "pad", (2, 0, 1, 0), has_bias=True),
        (5, 6),
        ((3, 3), (1, 1), [(2, 0), (1, 0)]),
    ),
    "1-D": (lambda: nn.Conv1d(3, 7, 4, 2, "pad", 1), (11,), ((4,), (2,), [(1, 1)])),
    "3-D": (
        lambda: nn.Conv3d(3, 7, 2, (1, 2, 1), "pad", 1),
        (3, 4, 5),
        ((2, 2, 2), (1, 2, 1), [(1, 1)] * 3),
    ),
}


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_convolutions(kind):
    make, size, window = CONVOLUTIONS[kind]
    x, dy, a, g, positions = captured(nn.SequentialCell(make()), (4, 3, *size))
    assert_close(a, block_moments(reference.patches(x, *window), BLOCK))
    assert_close(g, block_moments(np.moveaxis(dy, 1, -1), BLOCK))
    assert positions == dy[0, 0].size


def test_groups_share_one_input_factor():
    x, _, a, _, _ = captured(nn.SequentialCell(nn.Conv2d(4, 6, 3, group=2)), (3, 4, 5, 5))
    patches = reference.patches(x.reshape(6, 2, 5, 5), (3, 3), (1, 1), [(1, 1)] * 2)
    assert_close(a, block_moments(patches, BLOCK))


def test_a_transposed_convolution_swaps_its_sources():
    network = nn.SequentialCell(nn.Conv2dTranspose(6, 2, 3, 2, "pad", 1))
    x, dy, a, g, positions = captured(network, (3, 6, 4, 4))
    assert_close(a, block_moments(reference.patches(dy, (3, 3), (2, 2), [(1, 1)] * 2), BLOCK))
    assert_close(g, block_moments(np.moveaxis(x, 1, -1), BLOCK))
    assert positions == 16


def test_a_dense_layer_over_a_sequence():
    x, dy, a, g, positions = captured(nn.SequentialCell(nn.Dense(7, 6)), (3, 4, 7))
    assert_close(a, block_moments(x, BLOCK))
    assert_close(g, block_moments(dy, BLOCK))
    assert positions == 4


class Scaled(nn.Dense):
    def construct(self, x, factor):
        return self.matmul(x, self.weight) * factor


class Tied(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Dense(3, 4), Scaled(3, 4, has_bias=False)
        self.second.weight = self.first.weight

    def construct(self, x):
        return self.first(x) + self.second(2 * x, 1.0)


def test_a_shared_weight_counts_both_uses_and_a_layer_keeps_its_arguments():
    x, dy, a, g, positions = captured(Tied(), (6, 3))
    assert_close(a, block_moments(np.concatenate([x, 2 * x]), BLOCK))
    assert_close(g, block_moments(dy, BLOCK))
    assert positions == 2


def test_sampled_patches_come_from_the_first_images():
    x, dy, a, g, _ = captured(nn.SequentialCell(nn.Conv2d(3, 4, 1)), (5, 3, 4, 4), patches=17)
    assert_close(a, block_moments(np.moveaxis(x[:2], 1, -1), BLOCK))
    assert_close(g, block_moments(np.moveaxis(dy, 1, -1), BLOCK))
