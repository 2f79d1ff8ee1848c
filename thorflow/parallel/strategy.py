"""How a step's ranks share what they learn. This base sums gradients inside the graph."""

from collections.abc import Mapping

from thorflow.parallel.state import Variable
from thorflow.tensors.flat_buffer import Tensors


class Strategy:
    """`exchange_dtypes` has the names of the weights whose gradients don't travel as float32."""

    trains_alone = False
    """Whether a step exchanges nothing at all, so that all state differs between the ranks."""

    def __init__(self, exchange_dtypes: Mapping[str, str] | None = None) -> None:
        self.exchange_dtypes = exchange_dtypes or {}

    def start(self) -> None:
        """Called before the first step of a run, when all ranks have the same weights."""

    def sum_local_gradients(self, step: int, gradients: Tensors, loss_scale: float) -> Tensors:
        """On a finite step, the ranks' sums of the gradients that the graph left LOCAL."""
        return gradients

    def after_step(self, steps: int) -> None:
        pass

    def variables(self) -> list[Variable]:
        return []
