"""Muon, alone and inside THOR's whitening."""

from typing import Any

from mindspore import nn

from thorflow.optim.capture import hidden_weights
from thorflow.optim.schedules import Schedule
from thorflow.optim.sgd import Sgd
from thorflow.optim.thor import Thor
from thorflow.settings import MuonOptions, MuonSettings, ThorOptions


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

    Such heavy damping needs few refreshes: about 15 in a run of 1,000 steps. The keywords are
    those of `Thor`.
    """

    def __init__(
        self,
        network: nn.Cell,
        rate: float | Schedule,
        options: MuonSettings = MuonSettings(),
        **thor: Any,
    ) -> None:
        refreshing = ThorOptions(
            block_size=options.block_size,
            interval=10,
            interval_growth=1.25,
            invert_above=0,
            running_average=0.3,
            factor_patches=4096,
            relative_damping=(options.damping, options.damping),
        )
        super().__init__(network, rate, options.head_damping, refreshing, muon=options, **thor)
