"""Finds a network's convolution and dense layers, and captures their Kronecker factors.

A forward hook passes each layer's output through a `Tap`. The tap's "gradients" with respect to
its three probe parameters are the factors A and G and the number of output positions T. Outside a
refresh the hook does nothing, so the graph of an ordinary step has no trace of it.
"""

import logging
import math
from dataclasses import dataclass
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, mint, nn, ops

from thorflow.models.tuned import TunedConv
from thorflow.optim.moments import Blocks, ChannelMoments, PatchMoments, TunedMoments, VectorMoments

log = logging.getLogger(__name__)

DENSE = (nn.Dense, mint.nn.Linear)
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
TRANSPOSED = (nn.Conv1dTranspose, nn.Conv2dTranspose, nn.Conv3dTranspose)


class Tap(nn.Cell):
    def __init__(self, columns: nn.Cell, rows: nn.Cell, channels: int, transposed: bool) -> None:
        super().__init__()
        self.columns, self.rows = columns, rows
        self.channels, self.transposed = channels, transposed

    def construct(self, x: Tensor, y: Tensor, a: Tensor, g: Tensor, positions: Tensor) -> Tensor:
        return y

    def bprop(
        self, x: Tensor, y: Tensor, a: Tensor, g: Tensor, positions: Tensor, out: Tensor, dy: Tensor
    ) -> tuple[Tensor, ...]:
        images = dy.shape[0]
        undo_mean = float(images * images)  # G is of each sample's own gradient
        if self.transposed:
            a, g, size = self.columns(dy) * undo_mean, self.rows(x), x.size
        else:
            a, g, size = self.columns(x), self.rows(dy) * undo_mean, dy.size
        count = ops.full((1,), size // (images * self.channels), dtype=ms.float32)
        return ops.zeros_like(x), dy, a, g, count


class Capture(nn.Cell):
    """One layer's hook. `active` is read when a graph is compiled."""

    def __init__(self, tap: Tap, probes: tuple[Parameter, ...], activation: Any) -> None:
        super().__init__(auto_prefix=False)
        self.tap, self.activation = tap, activation
        self.a, self.g, self.positions = probes
        self.active = False

    def construct(self, x: Tensor, y: Tensor) -> Tensor:
        if self.active:
            y = self.tap(ops.stop_gradient(x), y, self.a, self.g, self.positions)
        return y if self.activation is None else self.activation(y)


@dataclass(frozen=True)
class Layer:
    """A weight seen as a matrix: A belongs to its columns and G to its rows.

    A transposed convolution's weight has its inputs in the rows, so there the two swap sources.
    """

    weight: Parameter
    a: Blocks
    g: Blocks
    transposed: bool
    capture: Capture

    @property
    def probes(self) -> tuple[Parameter, Parameter, Parameter]:
        return self.capture.a, self.capture.g, self.capture.positions


def attach(network: nn.Cell, block_size: int, patches: int | None) -> list[Layer]:
    """Hooks every trainable convolution and dense layer of the network."""
    layers: dict[int, Layer] = {}
    for _, cell in network.cells_and_names():
        known = isinstance(cell, (TunedConv, *DENSE, *CONVOLUTIONS, *TRANSPOSED))
        if known and cell.weight.requires_grad and id(cell.weight) not in layers:
            layers[id(cell.weight)] = _attach(cell, block_size, patches)
    others = [w.name for w in network.trainable_params() if w.ndim > 1 and id(w) not in layers]
    if others:
        log.warning("THOR does not precondition %s; they get momentum SGD", ", ".join(others))
    return list(layers.values())


def _attach(cell: nn.Cell, block_size: int, patches: int | None) -> Layer:
    weight = cell.weight
    a, g = Blocks(math.prod(weight.shape[1:]), block_size), Blocks(weight.shape[0], block_size)
    columns: nn.Cell
    rows: nn.Cell
    if isinstance(cell, TunedConv):
        columns, rows = TunedMoments(a, cell.size, cell.stride, patches), TunedMoments(g, 1, 1, None)
    elif isinstance(cell, DENSE):
        columns, rows = VectorMoments(a), VectorMoments(g)
    else:
        columns, rows = PatchMoments(a, cell, patches), ChannelMoments(g)
    transposed = isinstance(cell, TRANSPOSED)
    probes = tuple(
        Parameter(np.zeros(shape, np.float32), f"thor.{weight.name}.{name}")
        for name, shape in (("a", a.shape), ("g", g.shape), ("positions", (1,)))
    )
    activation = None
    if isinstance(cell, nn.Dense):
        # G is taken before a built-in activation, so the hook takes that activation over.
        activation, cell.activation_flag = cell.activation, False
    capture = Capture(Tap(columns, rows, g.dimension, transposed), probes, activation)

    def hook(_: nn.Cell, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        return capture(inputs[0], output)

    if earlier := getattr(cell, "thor_hook", None):
        earlier.remove()
    cell.thor_hook = cell.register_forward_hook(hook)
    return Layer(weight, a, g, transposed, capture)
