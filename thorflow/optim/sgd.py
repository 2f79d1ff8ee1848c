"""Momentum SGD, the baseline."""

from collections.abc import Collection, Mapping, Sequence

from mindspore import Parameter, ParameterTuple, Tensor, nn

from thorflow.optim.descent import Descent
from thorflow.optim.groups import weight_options
from thorflow.optim.optimizer import Optimizer, trainable
from thorflow.optim.orthogonal import OrthogonalDescent
from thorflow.optim.schedules import Schedule
from thorflow.parallel.state import Role, Variable, parameter_variables
from thorflow.settings import MuonOptions
from thorflow.tensors.flat_buffer import Tensors


class Sgd(Optimizer):
    """v ← momentum·v + (1 − dampening)·(gradient + weight_decay·w), then w ← w − rate·v.

    Parameters whose names match a pattern in `no_decay` get no weight decay, and those that match
    one in `rate_factors` that multiple of the rate. With `only`, it trains just the parameters of
    those names. `orthogonal` gives so many of `first` to Muon's step instead.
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
        orthogonal: tuple[int, MuonOptions] | None = None,
    ) -> None:
        super().__init__(trainable(network, only), rate, first, tuned)
        options = weight_options(network, weight_decay, no_decay, rate_factors)
        weights = ParameterTuple(self.arrange(self.weights))
        self.rate_factors = [options[weight.name].rate_factor for weight in weights]
        count, muon = orthogonal or (0, MuonOptions())
        self.orthogonal_count = count
        self.orthogonal = None
        if count:
            factors = self.rate_factors[:count]
            self.orthogonal = OrthogonalDescent(weights[:count], factors, muon, self.tuned)
        self.descent = None
        if rest := weights[count:]:
            self.descent = Descent(
                ParameterTuple(rest),
                decays=[options[weight.name].decay for weight in rest],
                rate_factors=self.rate_factors[count:],
                momentum=momentum,
                dampening=dampening,
                nesterov=nesterov,
                tuned=self.tuned,
            )

    def construct(
        self, gradients: Tensors, unscale: Tensor, rate: Tensor, finite: Tensor
    ) -> Tensor:
        return self.descend(gradients, (), unscale, rate, finite)

    def descend(
        self, directions: Tensors, a_inverses: Tensors, scale: Tensor, rate: Tensor, finite: Tensor
    ) -> Tensor:
        count = self.orthogonal_count
        if self.orthogonal is not None:
            finite = self.orthogonal(directions[:count], a_inverses, scale, rate, finite)
        if self.descent is not None:
            finite = self.descent(directions[count:], scale, rate, finite)
        return finite

    def variables(self) -> list[Variable]:
        return parameter_variables(self.momenta(), Role.OPTIMIZER)

    def momenta(self) -> list[Parameter]:
        parts = [part for part in (self.orthogonal, self.descent) if part is not None]
        return [velocity for part in parts for velocity in part.velocities]
