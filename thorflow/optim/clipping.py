"""Gradient clipping by the global norm."""

from mindspore import Tensor, ops

from thorflow.optim.chain import Group, Link, Passed
from thorflow.optim.descent import InnerProduct
from thorflow.tensors.flat_buffer import Tensors


class ClipByNorm(Link):
    """Shrinks all gradients by one factor, until their joint L2 norm is at most `max_norm`.

    The factor joins the one that undoes the loss scale, so no gradient is written again.
    """

    def __init__(self, max_norm: float) -> None:
        super().__init__()
        self.max_norm = max_norm

    def init(self, group: Group) -> Group:
        self.inner_product = InnerProduct(group.tuned)
        return group

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Passed:
        norm = ops.sqrt(self.inner_product(directions, directions)) * scale
        return directions, scale / ops.maximum(norm / self.max_norm, 1.0), finite
