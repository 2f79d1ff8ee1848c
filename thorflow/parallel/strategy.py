"""How a step's ranks share what they learn. This base sums gradients inside the graph."""

from collections.abc import Mapping

import numpy as np

from thorflow.tensors.flat_buffer import Tensors


class Strategy:
    """`exchange_dtypes` has the names of the weights whose gradients don't travel as float32."""

    trains_alone = False
    """Whether a step exchanges nothing at all."""

    def __init__(self, exchange_dtypes: Mapping[str, str] | None = None) -> None:
        self.exchange_dtypes = exchange_dtypes or {}

    def start(self) -> None:
        """Called before the first step of a run, when all ranks have the same weights."""

    def complete(self, step: int, kept: Tensors, loss_scale: float) -> Tensors:
        """On a finite step, the ranks' sums of the gradients whose wire is LOCAL."""
        return kept

    def after_step(self, steps: int) -> None:
        pass

    def shared_state(self) -> dict[str, np.ndarray]:
        """The same on all ranks. Restoring writes into these arrays."""
        return {}

    def own_state(self) -> dict[str, np.ndarray]:
        """This rank's alone. Restoring on as many ranks writes into these arrays."""
        return {}
