"""Gradient clipping by the global norm."""

from mindspore import Tensor, nn, ops

from thorflow.optim.descent import InnerProduct
from thorflow.tensors.flat_buffer import Tensors


class ClipByNorm(nn.Cell):
    """Shrinks all gradients by one factor, until their joint L2 norm is at most `max_norm`.

    The factor joins the one that undoes the loss scale, so no gradient is written again.
    """

    def __init__(self, max_norm: float, tuned: bool = False) -> None:
        super().__init__()
        self.max_norm = max_norm
        self.inner_product = InnerProduct(tuned)

    def construct(self, gradients: Tensors, unscale: Tensor) -> Tensor:
        norm = ops.sqrt(self.inner_product(gradients, gradients)) * unscale
        return unscale / ops.maximum(norm / self.max_norm, 1.0)
