"""An optimizer as a chain of links, each of which changes the directions or steps along them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from mindspore import Parameter, Tensor, nn

from thorflow.errors import InputError
from thorflow.optim.groups import WeightOptions, weight_options
from thorflow.optim.optimizer import Observer, Optimizer
from thorflow.optim.schedules import Schedule
from thorflow.parallel.state import Role, Variable, parameter_variables
from thorflow.tensors.flat_buffer import Tensors

Passed = tuple[Tensors, Tensor, Tensor]
"""What a link passes on: the directions, their scale, and whether the step is to be taken."""


class Group(NamedTuple):
    """The weights whose directions reach a link, in their order."""

    weights: tuple[Parameter, ...]
    options: Mapping[str, WeightOptions]
    tuned: bool

    def split(self, count: int) -> tuple["Group", "Group"]:
        return self._replace(weights=self.weights[:count]), self._replace(
            weights=self.weights[count:]
        )

    def decays(self) -> list[float]:
        return [float(self.options[weight.name].decay) for weight in self.weights]

    def rate_factors(self) -> list[float]:
        return [self.options[weight.name].rate_factor for weight in self.weights]


class Link(nn.Cell):
    """A subclass gives `construct`, and `init` and `variables` if it has state.

    A link that steps the first weights passes on only the others, from `init` and `construct`.
    """

    def __init__(self) -> None:
        super().__init__(auto_prefix=False)

    def first(self, network: nn.Cell, weights: Sequence[Parameter]) -> Sequence[Parameter]:
        """Those of the weights that it needs ahead of the others."""
        return ()

    def init(self, group: Group) -> Group:
        return group

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Passed:
        """What counts is `scale` times each direction, which spares a pass over them all.

        It must change no state unless `finite`, and should not branch on that.
        """
        raise NotImplementedError

    def variables(self) -> list[Variable]:
        return parameter_variables(self.momenta(), Role.OPTIMIZER)

    def momenta(self) -> list[Parameter]:
        """What a reset of the momentum sets to zero."""
        return []


class Route(Link):
    """Gives the weights of some names, or all, to links of their own at a multiple of the rate."""

    def __init__(
        self, links: Sequence[Link], only: Collection[str] | None = None, multiple: float = 1
    ) -> None:
        super().__init__()
        self.links = nn.CellList(list(links), auto_prefix=False)
        self.only = only
        self.multiple = multiple

    def first(self, network: nn.Cell, weights: Sequence[Parameter]) -> Sequence[Parameter]:
        own = [weight for weight in weights if self.only is None or weight.name in self.only]
        wanted = [weight for link in self.links for weight in link.first(network, own)]
        self.count = len(own)
        return list({id(weight): weight for weight in (*wanted, *own)}.values())

    def init(self, group: Group) -> Group:
        own, others = group.split(self.count)
        stepping = []
        for link in self.links:
            if own.weights:
                stepping.append(link)
                own = link.init(own)
        if own.weights:
            raise InputError(f"No link of the optimizer steps {own.weights[0].name}.")
        self.links = nn.CellList(stepping, auto_prefix=False)
        return others

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Passed:
        own = directions[: self.count]
        own_scale = scale
        if self.multiple != 1:
            rate = rate * self.multiple
        for link in self.links:
            own, own_scale, finite = link(own, own_scale, rate, finite)
        return directions[self.count :], scale, finite

    def leaves(self) -> Iterator[Link]:
        for link in self.links:
            yield from link.leaves() if isinstance(link, Route) else [link]


class Chain(Optimizer):
    """Parameters whose names match a pattern in `no_decay` get no weight decay, and those that
    match one in `rate_factors` that multiple of the rate. With `only`, it trains just those.
    """

    def __init__(
        self,
        network: nn.Cell,
        rate: float | Schedule,
        links: Sequence[Link],
        *,
        weight_decay: float = 0.0,
        no_decay: Sequence[str] = (),
        rate_factors: Mapping[str, float] | None = None,
        tuned: bool = True,
        only: Sequence[str] | None = None,
    ) -> None:
        by_name = {weight.name: weight for weight in network.trainable_params()}
        weights = [by_name[name] for name in (by_name if only is None else only)]
        route = Route(links)
        super().__init__(weights, rate, route.first(network, weights), tuned)
        options = weight_options(network, weight_decay, no_decay, rate_factors)
        route.init(Group(self.arrange(self.weights), options, self.tuned))
        self.route = route

    def construct(
        self, gradients: Tensors, unscale: Tensor, rate: Tensor, finite: Tensor
    ) -> Tensor:
        return self.route(gradients, unscale, rate, finite)[2]

    @property
    def observer(self) -> Observer | None:
        return next((link for link in self.route.leaves() if isinstance(link, Observer)), None)

    def variables(self) -> list[Variable]:
        return [variable for link in self.route.leaves() for variable in link.variables()]

    def momenta(self) -> list[Parameter]:
        return [parameter for link in self.route.leaves() for parameter in link.momenta()]
