"""Gives each layer's step a length in proportion to its weights, as LARS does."""

from collections.abc import Sequence

from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.layers.kernels import operators
from thorflow.tensors.flat_buffer import Tensors


class TrustRatio(nn.Cell):
    """Rescales the first directions so that ‖unscale · direction‖ = ratio · ‖weight‖.

    Where either length is 0, the direction stays as it is.
    """

    def __init__(self, weights: Sequence[Parameter], ratio: float, tuned: bool) -> None:
        super().__init__(auto_prefix=False)
        self.weights = ParameterTuple(weights)
        self.count = len(weights)
        self.ratio = ratio
        self.kernel = operators.rescale(self.count) if tuned else None
        self.each = ops.HyperMap()

    def construct(self, directions: Tensors, unscale: Tensor) -> Tensors:
        share = self.ratio / unscale
        chosen = directions[: self.count]
        if self.kernel is not None:
            rescaled = tuple(self.kernel(share.reshape(1), *(chosen + self.weights)))
        else:
            rescaled = self.each(ops.partial(_rescaled, share), chosen, self.weights)
        return rescaled + directions[self.count :]


def _rescaled(share: Tensor, direction: Tensor, weight: Tensor) -> Tensor:
    has = ops.square(direction).sum()
    wants = ops.square(weight).sum()
    factor = share * ops.sqrt(wants) / ops.sqrt(has)
    return direction * factor.masked_fill(ops.minimum(has, wants) == 0, 1.0)
