"""What the training job needs of a workload."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from thorflow.data.order import SampleOrder
from thorflow.optim.schedules import RunLength
from thorflow.records.model import ModelRef, ModelSpec
from thorflow.records.transfer import HeadCheck
from thorflow.training.feeding import Batches
from thorflow.training.jobs import GateEvaluation
from thorflow.training.step import TrainStep

Weights = Mapping[str, np.ndarray]
Evaluator = Callable[[Weights], GateEvaluation]
"""All ranks call it together."""


class Ending(NamedTuple):
    weights: dict[str, np.ndarray]
    """To publish."""
    files: Mapping[str, bytes] = {}
    """To store beside them."""
    head_check: HeadCheck | None = None


class Objective(ABC):
    samples: int
    """In the training split."""
    model: ModelSpec
    head: tuple[str, ...] = ()
    """The parameters that have a row for each class. A parent's rows are matched by name."""
    has_steady_graphs = True
    """Whether it compiles the same graphs in the same order, wherever an attempt begins."""

    @abstractmethod
    def build(self, length: RunLength) -> TrainStep: ...

    @abstractmethod
    def batches(self, order: SampleOrder, steps: range) -> Batches:
        """This rank's. They may depend only on `order` and the step, so that resuming is exact."""

    def prepare(self, parent: ModelRef | None) -> None:  # noqa: B027
        """Called on all ranks, in each attempt, before `samples` is read."""

    def first_weights(self) -> dict[str, np.ndarray]:
        """Those that take the place of new or inherited ones."""
        return {}

    def end(self, weights: dict[str, np.ndarray]) -> Ending:
        """Called on rank 0, with the weights that training has come to."""
        return Ending(weights)

    def graph(self) -> bytes | None:
        """What is published with the weights, if Thorflow can't build the network by its name."""
        return None

    def constants(self) -> list[Any]:
        """What it takes from the data into its graphs, as JSON values. Other ones compile anew."""
        return []

    def start_step(self, step: int) -> None:  # noqa: B027
        """Called with the number of steps done, before each further one."""

    def check_parent(self, parent: ModelRef) -> None:  # noqa: B027
        """Raises InputError if its weights would fit by shape, but not in meaning."""

    def is_new(self, weight: str, parent: ModelRef) -> bool:
        """Whether this parameter starts anew, as one of a part that the parent can't have."""
        return False
