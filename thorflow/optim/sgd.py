"""Momentum SGD, the baseline."""

from mindspore import Tensor

from thorflow.distributed.packing import Tensors
from thorflow.optim.optimizer import Optimizer


class Sgd(Optimizer):
    """Its direction is the gradient."""

    def construct(
        self, gradients: Tensors, unscale: Tensor, rate: Tensor, finite: Tensor
    ) -> Tensor:
        return self.descent(gradients, unscale, rate, finite)
