"""Muon, alone and inside THOR's whitening."""

from typing import Any

from mindspore import nn

from thorflow.optim.capture import hidden_weights
from thorflow.optim.refresh import refreshing
from thorflow.optim.schedules import Schedule
from thorflow.optim.sgd import Sgd
from thorflow.optim.thor import Thor
from thorflow.settings import MuonOptions, MuonSettings


class Muon(Sgd):
    """Orthogonal steps for every convolution and dense layer but the last, and SGD for the rest.

    `sgd` are the keywords of `Sgd`.
    """

    def __init__(
        self,
        network: nn.Cell,
        rate: float | Schedule,
        options: MuonOptions = MuonOptions(),
        **sgd: Any,
    ) -> None:
        hidden = sorted(hidden_weights(network, sgd.get("only")), key=lambda weight: weight.shape)
        super().__init__(network, rate, hidden, orthogonal=(len(hidden), options), **sgd)


class ThorMuon(Thor):
    """Muon on inputs that THOR's factor A has whitened, and THOR itself for the last layer.

    The keywords are those of `Thor`.
    """

    def __init__(
        self,
        network: nn.Cell,
        rate: float | Schedule,
        options: MuonSettings = MuonSettings(),
        **thor: Any,
    ) -> None:
        damping = options.head_damping
        super().__init__(network, rate, damping, refreshing(options), muon=options, **thor)
