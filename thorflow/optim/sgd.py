"""Momentum SGD, the baseline."""

from typing import Any

from mindspore import nn

from thorflow.optim.chain import Chain
from thorflow.optim.descent import Descent
from thorflow.optim.rules import Momentum
from thorflow.optim.schedules import Schedule


class Sgd(Chain):
    """v ← momentum·v + (1 − dampening)·(gradient + weight_decay·w), then w ← w − rate·v."""

    def __init__(
        self,
        network: nn.Cell,
        rate: float | Schedule,
        *,
        momentum: float = 0.9,
        dampening: float = 0.0,
        nesterov: bool = False,
        **chain: Any,
    ) -> None:
        super().__init__(network, rate, [Descent(Momentum(momentum, dampening, nesterov))], **chain)


def take_descent(keywords: dict[str, Any]) -> Descent:
    """Removes from `Sgd`'s keywords those that are not `Chain`'s."""
    own = keywords.keys() & {"momentum", "dampening", "nesterov"}
    return Descent(Momentum(**{key: keywords.pop(key) for key in own}))
