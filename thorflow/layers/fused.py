"""A run of residual blocks as one operator on the tuned kernels.

Inside it, activations are stored in the type of the products, and batch norm and ReLU are folded
into the convolutions on either side. The graph is also much quicker to compile.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any

import mindspore as ms
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.layers.kernels import operators
from thorflow.layers.standard import Residual, Unit
from thorflow.tensors.flat_buffer import Tensors

UNPROBED = -1


class Role(IntEnum):
    """As in kernels/residual.h."""

    INNER = 0
    PROJECTION = 1
    PLAIN_END = 2
    POOLED_END = 3
    SHORTCUT_END = 4


class _Kernels(nn.Cell):
    """Its tensors come in tuples, since a `bprop` can't take a varying number of arguments.
    MindSpore differentiates those only in a graph."""

    def __init__(self, table: operators.ResidualTable, patches: Sequence[int], probes: int) -> None:
        super().__init__()
        self.table = Tensor(table.rows())
        self.patches = operators.integers(*patches)
        self.forward = operators.residual(table)
        self.backward = operators.residual_gradient(1 + 3 * len(table.units) + probes)

    def construct(self, fixed: Tensors, inputs: Tensors) -> Tensors:
        return tuple(self.forward(self.table, *(fixed + inputs)))

    def bprop(self, fixed: Tensors, inputs: Tensors, out: Tensors, dout: Tensors) -> Any:
        return fixed, self.backward(self.table, self.patches, out[1], dout[0], *inputs)


class Pass(nn.Cell):
    """One way to run the blocks. While it is `active`, it takes the place of the usual way."""

    def __init__(
        self,
        table: operators.ResidualTable,
        patches: Sequence[int] | None = None,
        probes: Sequence[Parameter] = (),
    ) -> None:
        super().__init__(auto_prefix=False)
        self.probes = ParameterTuple(probes)
        self.kernels = _Kernels(table, patches or [UNPROBED] * len(table.units), len(probes))
        self.active = False

    def construct(self, fixed: Tensors, inputs: Tensors) -> Tensors:
        return tuple(self.kernels(fixed, inputs + self.probes))


class FusedBlocks(nn.Cell):
    """It shares the layers' parameters. `first` says that its input needs no gradient."""

    def __init__(self, blocks: Sequence[Residual], bfloat16: bool, first: bool) -> None:
        super().__init__(auto_prefix=False)
        placed = [pair for block in blocks for pair in _with_roles(block)]
        convolutions = [unit.conv for unit, _ in placed]
        norms = [unit.norm for unit, _ in placed]
        self.statistics = ParameterTuple(
            [*(norm.running_mean for norm in norms), *(norm.running_var for norm in norms)]
        )
        self.weights = ParameterTuple(conv.weight for conv in convolutions)
        self.affines = ParameterTuple([*(n.weight for n in norms), *(n.bias for n in norms)])
        self.epsilon = Tensor([norms[0].epsilon], ms.float32)
        self.batch_statistics = not norms[0].frozen
        units = tuple(
            (int(role), conv.weight.shape[0], conv.size, conv.stride)
            for conv, (_, role) in zip(convolutions, placed, strict=True)
        )
        learns = any(weight.requires_grad for weight in self.weights)
        self.layout = operators.ResidualTable(
            units, bfloat16, self.batch_statistics, has_backward=learns, wants_dx=not first
        )
        self.for_training = Pass(self.layout)
        self.for_inference = Pass(operators.ResidualTable(units, bfloat16))
        self.__dict__["probing"] = self.for_training
        self.each = ops.HyperMap()
        self.assign = ops.Assign()

    def tap(self, probes: Mapping[int, Sequence[Parameter]], patches: int | None) -> Pass:
        """A pass in which the gradients of a weight's three probes are those of `optim.capture`.

        `probes` goes by the `id` of the weight.
        """
        wanted = [(patches or 0) if id(weight) in probes else UNPROBED for weight in self.weights]
        tensors = [probe for weight in self.weights for probe in probes.get(id(weight), ())]
        # Not as a child, or the probes would be the network's.
        probing = self.__dict__["probing"] = Pass(self.layout, wanted, tensors)
        return probing

    def construct(self, x: Tensor) -> Tensor:
        inputs = (self.epsilon, *self.statistics), (x, *self.weights, *self.affines)
        if not self.training:
            return self.for_inference(*inputs)[0]
        results = self.probing(*inputs) if self.probing.active else self.for_training(*inputs)
        if self.batch_statistics:
            self.each(self.assign, self.statistics, results[2:])
        return results[0]


def _with_roles(block: Residual) -> list[tuple[Unit, Role]]:
    end = Role.POOLED_END if block.pools else Role.PLAIN_END
    if block.has_shortcut:
        end = Role.SHORTCUT_END
    projection = [(block.projection, Role.PROJECTION)] if block.projection else []
    inner = [(unit, Role.INNER) for unit in block.branch[:-1]]
    return [*projection, *inner, (block.branch[-1], end)]
