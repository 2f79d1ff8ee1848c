"""What the training step needs of an optimizer, and the momentum that THOR and SGD share."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from math import prod

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn

from thorflow.errors import InputError
from thorflow.layers.kernels import operators
from thorflow.optim.descent import Descent
from thorflow.optim.schedules import Schedule, as_schedule
from thorflow.tensors.flat_buffer import Tensors


class Optimizer(nn.Cell):
    """v ← momentum·v + direction + weight_decay·w, then w ← w − rate·v.

    `rate` is a number or a function of the step. Parameters whose names match a pattern in
    `no_decay` get no weight decay, and those that match one in `rate_factors` that multiple of the
    rate. `tuned=False` keeps to MindSpore's standard operators.
    `first` are the weights whose gradients `construct` wants ahead of the others. With `only`, it
    trains just the parameters of those names.
    """

    def __init__(
        self,
        network: nn.Cell,
        rate: float | Schedule,
        first: Sequence[Parameter] = (),
        *,
        momentum: float = 0.9,
        dampening: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        no_decay: Sequence[str] = (),
        rate_factors: Mapping[str, float] | None = None,
        tuned: bool = True,
        only: Collection[str] | None = None,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.rate = as_schedule(rate)
        trainable = network.trainable_params()
        self.weights = ParameterTuple(w for w in trainable if only is None or w.name in only)
        if any(weight.dtype != ms.float32 for weight in self.weights):
            raise InputError("Trainable parameters must be float32; cast them inside the network")
        names = [weight.name for weight in trainable]
        exempt = matching(names, no_decay, "no_decay")
        groups = [
            (matching(names, [p], "rate_factors"), f) for p, f in (rate_factors or {}).items()
        ]
        places = {id(weight): place for place, weight in enumerate(self.weights)}
        self.order = tuple(dict.fromkeys(places[id(weight)] for weight in (*first, *self.weights)))
        arranged = ParameterTuple(self.arrange(self.weights))
        decays = [0.0 if weight.name in exempt else weight_decay for weight in arranged]
        factors = [prod(f for group, f in groups if weight.name in group) for weight in arranged]
        self.tuned = tuned and operators.available()
        self.descent = self._descent(arranged, decays, factors, (momentum, dampening, nesterov))

    def _descent(
        self,
        weights: ParameterTuple,
        decays: list[float],
        factors: list[float],
        momentum: tuple[float, float, bool],
    ) -> nn.Cell:
        return Descent(weights, decays, factors, *momentum, self.tuned)

    def arrange(self, gradients: Tensors) -> Tensors:
        """From the order of `weights` to that of `construct`. In a graph this compiles slowly."""
        return tuple(gradients[place] for place in self.order)

    def construct(
        self, gradients: Tensors, unscale: Tensor, rate: Tensor, finite: Tensor
    ) -> Tensor:
        """Takes a step for `unscale · gradients` if `finite`, and says whether it did."""
        raise NotImplementedError

    def probes(self) -> tuple[Parameter, ...]:
        """Further parameters, whose gradients some steps must compute and pass to `observe`."""
        return ()

    def wants_probes(self, step: int) -> bool:
        return False

    def set_probing(self, active: bool) -> None:
        """Called around a pass that computes the probes' gradients."""

    def observe(self, step: int, observations: Tensors, loss_scale: float, batch_size: int) -> None:
        """Takes the probes' gradients, on a finite step, before its update."""

    @property
    def refreshes(self) -> int:
        return 0

    def state_parameters(self) -> list[Parameter]:
        return self.descent.state()

    def momenta(self) -> list[Parameter]:
        """What a reset of the momentum sets to zero."""
        return list(self.descent.velocities)

    def host_state(self) -> dict[str, np.ndarray]:
        """State that is not held in parameters. Restoring writes into these arrays."""
        return {}


def matching(names: Sequence[str], patterns: Sequence[str], setting: str) -> set[str]:
    matched: set[str] = set()
    for pattern in patterns:
        if not (found := {name for name in names if fnmatchcase(name, pattern)}):
            raise InputError(
                f"The {setting} pattern {pattern!r} matches no trainable parameter. "
                f"They have names such as {', '.join(names[:3])}"
            )
        matched |= found
    return matched
