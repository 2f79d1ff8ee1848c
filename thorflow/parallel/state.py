"""The one way in which the parts of a training step show their state.

Each part lists its `Variable`s. Checkpoints, published weights and warm starts are made from those
lists, so a new part needs no code of its own to save or to resume.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

import numpy as np
from mindspore import Parameter

from thorflow.parallel.collectives import gather, world
from thorflow.tensors.parameters import overwrite

State = dict[str, np.ndarray]


class Role(Enum):
    WEIGHT = auto()
    """Part of the model."""
    OPTIMIZER = auto()
    """A new run may take it over, with `train.with_optimizer_state`."""
    PROGRESS = auto()
    """Only resuming needs it."""


class Placement(Enum):
    REPLICATED = auto()
    """The same on all ranks."""
    PER_RANK = auto()
    """Each rank has its own. On another number of ranks it starts anew."""
    SPLIT = auto()
    """Row r is on rank r % ranks. On another number of ranks the rows are dealt out anew."""


@dataclass(frozen=True)
class Variable:
    name: str
    """Its key in a checkpoint."""
    storage: Parameter | np.ndarray
    """Restoring writes into it, so its owner must change it only in place."""
    role: Role = Role.PROGRESS
    placement: Placement = Placement.REPLICATED

    @property
    def is_shared(self) -> bool:
        """Whether rank 0's values stand for those of all ranks."""
        if self.placement is Placement.SPLIT:
            return world()[1] == 1
        return self.placement is Placement.REPLICATED

    def read(self) -> np.ndarray:
        """This rank's values. They may change with the next step."""
        return self.storage if isinstance(self.storage, np.ndarray) else self.storage.asnumpy()

    def write(self, values: np.ndarray) -> None:
        overwrite(self.storage, values)

    def read_whole(self) -> np.ndarray:
        """With the rows of all ranks, which must ask together."""
        own = self.read()
        if self.placement is not Placement.SPLIT or self.is_shared:
            return own
        lengths = gather(np.array(len(own), np.int32, ndmin=1)).ravel()
        padded = gather(np.pad(own, ((0, lengths.max() - len(own)), (0, 0))))
        return join_rows([rows[:length] for rows, length in zip(padded, lengths, strict=True)])

    def write_whole(self, values: np.ndarray) -> None:
        self.write(own_rows(values) if self.placement is Placement.SPLIT else values)


class Stateful(Protocol):
    def variables(self) -> list[Variable]: ...


def parameter_variables(parameters: Iterable[Parameter], role: Role) -> list[Variable]:
    return [Variable(parameter.name, parameter, role) for parameter in parameters]


def array_variables(
    arrays: Mapping[str, np.ndarray], placement: Placement = Placement.REPLICATED
) -> list[Variable]:
    return [Variable(name, array, placement=placement) for name, array in arrays.items()]


def own_rows(whole: np.ndarray) -> np.ndarray:
    """This rank's share of a split matrix."""
    rank, ranks = world()
    return np.ascontiguousarray(whole[rank::ranks])


def join_rows(shares: Sequence[np.ndarray]) -> np.ndarray:
    """A split matrix from the shares of all ranks."""
    whole = np.empty((sum(map(len, shares)), shares[0].shape[1]), shares[0].dtype)
    for rank, share in enumerate(shares):
        whole[rank :: len(shares)] = share
    return whole
