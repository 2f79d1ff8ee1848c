"""Many weights' velocities in one parameter, which a step writes with a single operator."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mindspore import Parameter, Tensor

from thorflow.parallel.state import Role, Variable


@dataclass(frozen=True)
class _Part(Variable):
    first: int = 0
    shape: tuple[int, ...] = ()

    def read(self) -> np.ndarray:
        assert isinstance(self.storage, Parameter)
        return self.storage[self._span()].asnumpy().reshape(self.shape)

    def write(self, values: np.ndarray) -> None:
        if values.shape != self.shape:
            raise ValueError(f"{self.name} has shape {self.shape}, not {values.shape}")
        self.storage[self._span()] = Tensor(values.reshape(-1))

    def _span(self) -> slice:
        return slice(self.first, self.first + math.prod(self.shape))


def flat_velocity(weights: Sequence[Parameter]) -> Parameter:
    size = sum(weight.size for weight in weights)
    return Parameter(np.zeros(size, np.float32), f"velocities.{weights[0].name}")


def velocity_variables(flat: Parameter, weights: Sequence[Parameter]) -> list[Variable]:
    """A checkpoint has one for each weight, whichever kernels wrote it."""
    firsts = itertools.accumulate((weight.size for weight in weights), initial=0)
    return [
        _Part(f"velocity.{weight.name}", flat, Role.OPTIMIZER, first=first, shape=weight.shape)
        for weight, first in zip(weights, firsts, strict=False)
    ]
