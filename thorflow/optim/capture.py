"""Finds a network's convolution and dense layers, and captures their Kronecker factors.

Each layer's output is passed through a `Tap`. The tap's "gradients" with respect to
its three probe parameters are the moments behind A and G, and the counts that scale them. Outside a
refresh the tap is left out, so the graph of an ordinary step has no trace of it.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, mint, nn, ops

from thorflow.layers.fused import FusedBlocks, Pass
from thorflow.layers.tokens import Linear
from thorflow.layers.tuned import TunedConv
from thorflow.layers.tuned_tokens import TunedDepthwise, TunedLinear, TunedPerceptron
from thorflow.optim.moments import (
    Blocks,
    ChannelMoments,
    DepthwiseMoments,
    NoMoments,
    PatchMoments,
    TunedMoments,
    VectorMoments,
)
from thorflow.optim.places import Array

TUNED = (TunedConv, TunedLinear, TunedDepthwise)
DENSE = (nn.Dense, mint.nn.Linear)
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
TRANSPOSED = (nn.Conv1dTranspose, nn.Conv2dTranspose, nn.Conv3dTranspose)


@ops.constexpr
def _counts(shape: tuple[int, ...], channels: int) -> Tensor:
    """Calls and output vectors. A layer that is called twice gets the sum of two of these."""
    return Tensor([1, math.prod(shape) // channels], ms.float32)


class Tap(nn.Cell):
    def __init__(self, columns: nn.Cell, rows: nn.Cell, channels: int, transposed: bool) -> None:
        super().__init__()
        self.columns = columns
        self.rows = rows
        self.channels = channels
        self.transposed = transposed
        self.shape = ops.Shape()
        self.zeros_like = ops.ZerosLike()

    def construct(self, x: Tensor, y: Tensor, a: Tensor, g: Tensor, counts: Tensor) -> Tensor:
        return y

    def bprop(
        self, x: Tensor, y: Tensor, a: Tensor, g: Tensor, counts: Tensor, out: Tensor, dy: Tensor
    ) -> tuple[Tensor, ...]:
        for_columns, for_rows = (dy, x) if self.transposed else (x, dy)
        counts = _counts(self.shape(for_rows), self.channels)
        return self.zeros_like(x), dy, self.columns(for_columns), self.rows(for_rows), counts


class Capture(nn.Cell):
    """`active` is read when a graph is compiled."""

    def __init__(self, tap: Tap, probes: tuple[Parameter, ...], activation: Any) -> None:
        super().__init__(auto_prefix=False)
        self.tap = tap
        self.activation = activation
        self.a, self.g, self.counts = probes
        self.stop_gradient = ops.StopGradient()
        self.active = False

    def construct(self, x: Tensor, y: Tensor) -> Tensor:
        if self.active:
            y = self.tap(self.stop_gradient(x), y, self.a, self.g, self.counts)
        return y if self.activation is None else self.activation(y)


class Capturing(nn.Cell):
    """Mixed into a layer's class. MindSpore's forward hooks would do, but in a graph they are
    silently left out for a layer inside a `SequentialCell`."""

    def construct(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return self.capture(x, self.uncaptured(x, *args, **kwargs))


class Factors(NamedTuple):
    a: Array
    g: Array
    positions: float
    """T: the layer's output vectors for each sample, over all its calls."""
    calls: int


@dataclass(frozen=True)
class Layer:
    """A weight seen as a matrix: A belongs to its columns and G to its rows.

    A transposed convolution's weight has its inputs in the rows, so there the two swap sources.
    """

    weight: Parameter
    a: Blocks
    g: Blocks
    transposed: bool
    one_sided: bool
    """Only A is wanted. G is then the number 1, which costs nothing."""
    probes: tuple[Parameter, ...]
    captures: list[Capture | Pass | TunedPerceptron]
    """More than one where layers share the weight, or a fused operator stands in for them."""
    is_convolution: bool
    """Also a linear layer over tokens, which is a convolution of size 1."""

    def set_active(self, active: bool) -> None:
        for capture in self.captures:
            capture.active = active

    def factors(
        self, a: Array, g: Array, counts: np.ndarray, loss_scale: float, batch_size: int
    ) -> Factors:
        """From the probes' gradients.

        The batch size is given, since attention may fold tokens or windows into the first axis.
        """
        calls, vectors = counts.tolist()
        if not calls:
            return Factors(a, g, positions=1, calls=0)
        of_inputs = 1 / calls
        # G is of each sample's own gradient: the loss's scale and its mean are undone.
        of_gradients = (batch_size / loss_scale) ** 2 / calls
        of_a, of_g = (of_gradients, of_inputs) if self.transposed else (of_inputs, of_gradients)
        return Factors(a * of_a, g * of_g, vectors / batch_size, round(calls))


def hidden_weights(network: nn.Cell, only: Collection[str] | None = None) -> list[Parameter]:
    """Of the trainable convolutions and dense layers, all but the network's last."""
    weights = {id(cell.weight): cell.weight for cell in _known_layers(network, None)}
    return [w for w in list(weights.values())[:-1] if only is None or w.name in only]


def attach(
    network: nn.Cell,
    block_size: int,
    patches: int | None,
    only: Collection[str] | None = None,
    one_sided: Collection[Parameter] = (),
) -> list[Layer]:
    """Taps every trainable convolution and dense layer of the network."""
    layers: dict[int, Layer] = {}
    without_g = set(map(id, one_sided))
    for cell in _known_layers(network, only):
        if id(cell.weight) not in layers:
            layers[id(cell.weight)] = _layer(cell, block_size, id(cell.weight) in without_g)
        _tap(cell, layers[id(cell.weight)], patches)
    for _, cell in network.cells_and_names():
        if isinstance(cell, FusedBlocks):
            inside = {key: layers[key] for key in map(id, cell.weights) if key in layers}
            probing = cell.tap({key: layer.probes for key, layer in inside.items()}, patches)
            for layer in inside.values():
                layer.captures.append(probing)
        if isinstance(cell, TunedPerceptron):
            for key in layers.keys() & {id(cell.fc1.weight), id(cell.fc2.weight)}:
                layers[key].captures.append(cell)
    return list(layers.values())


def _known_layers(network: nn.Cell, only: Collection[str] | None) -> list[nn.Cell]:
    own = {id(w) for w in network.trainable_params() if only is None or w.name in only}
    return [
        cell
        for _, cell in network.cells_and_names()
        if isinstance(cell, (*TUNED, *DENSE, *CONVOLUTIONS, *TRANSPOSED))
        and id(cell.weight) in own
        and getattr(cell, "data_format", None) != "NHWC"
    ]


def _layer(cell: nn.Cell, block_size: int, one_sided: bool) -> Layer:
    weight = cell.weight
    a = Blocks(math.prod(weight.shape[1:]), block_size)
    g = Blocks(1 if one_sided else weight.shape[0], block_size)
    probes = tuple(
        Parameter(np.zeros(shape, np.float32), f"thor.{weight.name}.{name}")
        for name, shape in (("a", a.shape), ("g", g.shape), ("counts", (2,)))
    )
    is_convolution = weight.ndim > 2 or isinstance(cell, Linear | TunedLinear)
    return Layer(weight, a, g, isinstance(cell, TRANSPOSED), one_sided, probes, [], is_convolution)


def _tap(cell: nn.Cell, layer: Layer, patches: int | None) -> None:
    a = layer.a
    g = layer.g
    columns: nn.Cell
    rows: nn.Cell
    if isinstance(cell, TunedDepthwise):
        columns = DepthwiseMoments(a, cell.size, patches)
        rows = TunedMoments(g, 1, 1, None)
    elif isinstance(cell, TunedConv | TunedLinear):
        columns = TunedMoments(a, cell.size, cell.stride, patches if cell.weight.ndim > 2 else None)
        rows = TunedMoments(g, 1, 1, None)
    elif isinstance(cell, DENSE):
        columns = VectorMoments(a)
        rows = VectorMoments(g)
    else:
        columns = PatchMoments(a, cell, patches)
        rows = ChannelMoments(g)
    if layer.one_sided:
        rows = NoMoments()
    activation = None
    if isinstance(cell, nn.Dense):
        # G is taken before a built-in activation, so the capture takes that activation over.
        activation = cell.activation
        cell.activation_flag = False
    tap = Tap(columns, rows, layer.weight.shape[0], layer.transposed)
    capture = Capture(tap, layer.probes, activation)

    if not isinstance(cell, Capturing):
        vars(cell)["uncaptured"] = cell.construct
        cell.__class__ = type(type(cell).__name__, (Capturing, type(cell)), {})
    vars(cell)["capture"] = capture  # not as a child, or the probes would be the network's
    layer.captures.append(capture)
