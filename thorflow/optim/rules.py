"""Update rules: one step on one weight, in arithmetic that NumPy arrays and tensors both have.

`RuleDescent` applies a rule to dense parameters, and an embedding table to its batch's rows.
"""

from typing import Any

from mindspore import nn

from thorflow.settings import AdamSettings, FtrlSettings

Array = Any
"""A NumPy array or a tensor."""
Slots = tuple[Array, ...]


class Rule(nn.Cell):
    """A subclass gives `update`. It is a cell so that a graph can call it.

    `slots` names the arrays that the rule keeps beside each weight, with their first values.
    `momentum_slots` are those that a reset of the momentum sets to zero.
    """

    counts_steps = True
    """Whether `update` reads `step`. If so, the count is part of the optimizer's state."""

    def __init__(self, slots: dict[str, float], momentum_slots: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.slots = slots
        self.momentum_slots = momentum_slots

    def update(
        self, weight: Array, slots: Slots, gradient: Array, rate: Array, step: Array
    ) -> tuple[Array, Slots]:
        """The new weight and slots. `step` counts from 1, and leaves out the skipped steps."""
        raise NotImplementedError

    def decay(
        self, weight: Array, gradient: Array, rate: Array, weight_decay: float
    ) -> tuple[Array, Array]:
        """The weight and the gradient that `update` gets where there is weight decay."""
        return weight, gradient + weight * weight_decay


class Momentum(Rule):
    """v ← momentum·v + (1 − dampening)·gradient, then w ← w − rate·v. `Descent` fuses it."""

    counts_steps = False

    def __init__(
        self, momentum: float = 0.9, dampening: float = 0.0, nesterov: bool = False
    ) -> None:
        super().__init__({"velocity": 0.0}, momentum_slots=("velocity",))
        self.momentum = momentum
        self.dampening = dampening
        self.nesterov = nesterov

    def update(
        self, weight: Array, slots: Slots, gradient: Array, rate: Array, step: Array
    ) -> tuple[Array, Slots]:
        gradient = gradient * (1 - self.dampening)
        velocity = slots[0] * self.momentum + gradient
        direction = velocity * self.momentum + gradient if self.nesterov else velocity
        return weight - direction * rate, (velocity,)


class Adam(Rule):
    """Kingma and Ba (2015), with ε where MindSpore's operator has it: see `FusedAdam`."""

    def __init__(self, settings: AdamSettings) -> None:
        super().__init__({"adam_first": 0.0, "adam_second": 0.0}, momentum_slots=("adam_first",))
        self.beta1 = settings.first_decay
        self.beta2 = settings.second_decay
        self.epsilon = settings.epsilon

    def moments(self, slots: Slots, gradient: Array) -> Slots:
        first, second = slots
        first = first * self.beta1 + gradient * (1 - self.beta1)
        second = second * self.beta2 + gradient * gradient * (1 - self.beta2)
        return first, second

    def update(
        self, weight: Array, slots: Slots, gradient: Array, rate: Array, step: Array
    ) -> tuple[Array, Slots]:
        first, second = self.moments(slots, gradient)
        rate = rate * (1 - self.beta2**step) ** 0.5 / (1 - self.beta1**step)
        return weight - first * rate / (second**0.5 + self.epsilon), (first, second)


class Ftrl(Rule):
    """FTRL-proximal (McMahan et al., 2013) at a power of −0.5. MindSpore's own is deprecated.

    The linear term z is kept times the rate. That is the same at a constant rate, and lets a
    schedule change the rate, even to 0, without rescaling what was learnt.
    """

    counts_steps = False

    def __init__(self, settings: FtrlSettings) -> None:
        super().__init__({"ftrl_squares": settings.initial_accumulator, "ftrl_linear": 0.0})
        self.l1 = settings.l1
        self.l2 = settings.l2

    def update(
        self, weight: Array, slots: Slots, gradient: Array, rate: Array, step: Array
    ) -> tuple[Array, Slots]:
        old_squares, linear = slots
        squares = old_squares + gradient * gradient
        # √squares − √old_squares, without its cancellation
        growth = gradient * gradient / (squares**0.5 + old_squares**0.5)
        linear = linear + rate * gradient - growth * weight
        limit = rate * self.l1
        shrunk = (limit - linear) * (linear > limit) - (limit + linear) * (linear < -limit)
        return shrunk / (squares**0.5 + 2 * self.l2 * rate), (squares, linear)
