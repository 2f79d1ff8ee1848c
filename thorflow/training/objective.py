"""What the training job needs of a workload."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from thorflow.data.order import SampleOrder
from thorflow.optim.schedules import RunLength
from thorflow.records.model import ModelRef, ModelSpec
from thorflow.training.feeding import Batches
from thorflow.training.jobs import GateEvaluation
from thorflow.training.step import TrainStep

Weights = Mapping[str, np.ndarray]
Evaluator = Callable[[Weights], GateEvaluation]
"""All ranks call it together."""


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
