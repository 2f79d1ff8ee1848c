"""What the training step needs of an optimizer."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import mindspore as ms
from mindspore import Parameter, ParameterTuple, Tensor, nn

from thorflow.errors import InputError
from thorflow.layers.kernels import operators
from thorflow.optim.schedules import Schedule, as_schedule
from thorflow.parallel.state import Variable
from thorflow.tensors.flat_buffer import Tensors


@runtime_checkable
class Observer(Protocol):
    """The part of an optimizer that needs more of some steps than the weights' gradients."""

    def probes(self) -> tuple[Parameter, ...]:
        """Further parameters, whose gradients some steps must compute and pass to `observe`."""

    def wants_probes(self, step: int) -> bool: ...

    def set_probing(self, active: bool) -> None:
        """Called around a pass that computes the probes' gradients."""

    def observe(self, step: int, observations: Tensors, loss_scale: float, batch_size: int) -> None:
        """Takes the probes' gradients, on a finite step, before its update."""

    @property
    def refreshes(self) -> int: ...


class Optimizer(nn.Cell):
    """A subclass gives `construct`, and `variables` if it has state.

    `rate` is a number or a function of the step. `construct` gets the gradients of the weights in
    `first` ahead of the others. `tuned=False` keeps to MindSpore's standard operators.
    """

    def __init__(
        self,
        weights: Sequence[Parameter],
        rate: float | Schedule,
        first: Sequence[Parameter] = (),
        tuned: bool = True,
    ) -> None:
        super().__init__(auto_prefix=False)
        if any(weight.dtype != ms.float32 for weight in weights):
            raise InputError("Trainable parameters must be float32; cast them inside the network")
        self.weights = ParameterTuple(weights)
        self.rate = as_schedule(rate)
        self.tuned = tuned and operators.available()
        places = {id(weight): place for place, weight in enumerate(self.weights)}
        self.order = tuple(dict.fromkeys(places[id(weight)] for weight in (*first, *self.weights)))

    def arrange(self, gradients: Tensors) -> Tensors:
        """From the order of `weights` to that of `construct`. In a graph this compiles slowly."""
        return tuple(gradients[place] for place in self.order)

    def construct(
        self, gradients: Tensors, unscale: Tensor, rate: Tensor, finite: Tensor
    ) -> Tensor:
        """Takes a step for `unscale · gradients` if `finite`, and says whether it did.

        It should not branch on `finite`: that would make the host wait for the device.
        """
        raise NotImplementedError

    def variables(self) -> list[Variable]:
        return []

    def momenta(self) -> list[Parameter]:
        """What a reset of the momentum sets to zero."""
        return []

    @property
    def observer(self) -> Observer | None:
        return None

    @property
    def refreshes(self) -> int:
        return 0 if self.observer is None else self.observer.refreshes

    def wants_probes(self, step: int) -> bool:
        return self.observer is not None and self.observer.wants_probes(step)
