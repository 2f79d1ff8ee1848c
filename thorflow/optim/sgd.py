"""Momentum SGD, the baseline."""

from mindspore import Tensor

from thorflow.optim.optimizer import Optimizer
from thorflow.tensors.flat_buffer import Tensors


class Sgd(Optimizer):
    """Its direction is the gradient."""

    def construct(
        self, gradients: Tensors, unscale: Tensor, rate: Tensor, finite: Tensor
    ) -> Tensor:
        return self.descent(gradients, unscale, rate, finite)
