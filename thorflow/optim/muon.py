"""Muon, alone and inside THOR's whitening."""

from typing import Any

from mindspore import nn

from thorflow.optim.chain import Chain, Link
from thorflow.optim.orthogonal import OrthogonalDescent
from thorflow.optim.refresh import refreshing
from thorflow.optim.schedules import Schedule
from thorflow.optim.sgd import take_descent
from thorflow.optim.thor import Precondition, Thor
from thorflow.settings import MuonOptions, MuonSettings


class Muon(Chain):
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
        super().__init__(network, rate, [OrthogonalDescent(options), take_descent(sgd)], **sgd)


class ThorMuon(Chain):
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
        own = {key: thor.pop(key) for key in thor.keys() & {"steps_per_epoch", "fusion", "dtype"}}
        super().__init__(
            network, rate, [*whitened_muon(options, **own), take_descent(thor)], **thor
        )

    left_to_momentum = Thor.left_to_momentum


def whitened_muon(options: MuonSettings, **thor: Any) -> list[Link]:
    """`thor` are keywords of `Precondition`."""
    precondition = Precondition(
        options.head_damping, refreshing(options), only_whitens=True, **thor
    )
    return [precondition, OrthogonalDescent(options, precondition.whitening)]
