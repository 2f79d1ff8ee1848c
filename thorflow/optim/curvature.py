"""A refresh: from each rank's captured factors to the same inverses on all ranks.

It runs between a refresh step's backward pass and its update. The host decides; the factors stay
in their `Place`.
"""

import math
from collections.abc import Sequence

import mindspore as ms
import numpy as np

from thorflow.optim.capture import Layer
from thorflow.optim.inversion import Factor, assign_to_ranks, invert
from thorflow.optim.places import Array, Device, Host, Place
from thorflow.optim.refresh import TraceRule
from thorflow.parallel.collectives import buffer_ranges, sum_arrays, sum_group, world
from thorflow.settings import Fusion, ThorOptions
from thorflow.tensors.parameters import overwrite

ByLayer = dict[int, Array]


class FactorSet:
    """The A factors of all layers, or the G factors."""

    def __init__(
        self,
        name: str,
        layers: Sequence[Layer],
        fusion: Fusion,
        running_average: float,
        place: Place,
    ) -> None:
        self.place = place
        self.names = [f"factor {name.upper()} of {layer.weight.name}" for layer in layers]
        self.blocks = [getattr(layer, name) for layer in layers]
        self.ranges = buffer_ranges([math.prod(blocks.shape) for blocks in self.blocks], fusion)
        self.maxima_ranges = buffer_ranges([1] * len(layers), fusion)
        self.maxima = np.zeros(len(layers), np.float32)
        self.running_average = running_average
        self.averages = [
            place.zeros(blocks.shape, title)
            for blocks, title in zip(self.blocks, self.names, strict=True)
            if running_average
        ]

    def mean_over_ranks(self, factors: ByLayer) -> ByLayer:
        if (ranks := world()[1]) == 1:
            return factors
        sums = sum_group(factors, self.ranges, self.place.sum_over_ranks)
        return {layer: total / ranks for layer, total in sums.items()}

    def mean_over_time(self, factors: ByLayer, first: bool) -> ByLayer:
        share = 1.0 if first else 1 - self.running_average
        for layer, factor in factors.items():
            average = self.averages[layer]
            overwrite(average, average + (factor - average) * share)
        return {layer: self.averages[layer] for layer in factors}

    def inverses(
        self, factors: ByLayer, dampings: dict[int, float], own: set[int], contributors: int
    ) -> ByLayer:
        """The mean of the contributing ranks' inverses, each divided by its largest entry."""
        if not dampings:
            return {}
        chosen = {
            layer: Factor(factors[layer], self.blocks[layer].dimension, damping, self.names[layer])
            for layer, damping in dampings.items()
            if layer in own
        }
        mine = dict(zip(chosen, invert(list(chosen.values()), self.place), strict=True))
        inverses = {
            layer: mine[layer] if layer in own else factors[layer] * 0 for layer in dampings
        }
        # A positive definite matrix has its largest entry on the diagonal.
        largest = self.place.diagonals(list(inverses.values()))[:, 1:]
        maxima = dict(zip(inverses, largest, strict=True))
        for layer, total in sum_group(maxima, self.maxima_ranges).items():
            self.maxima[layer] = total[0] / contributors
            inverses[layer] = inverses[layer] / float(total[0])
        return sum_group(inverses, self.ranges, self.place.sum_over_ranks)


class Curvature:
    def __init__(self, layers: Sequence[Layer], options: ThorOptions, fusion: Fusion) -> None:
        self.layers = layers
        self.averages_factors = options.average == "factors"
        usual = "cholesky" if ms.get_current_device().device_target == "CPU" else "products"
        name = usual if options.inversion == "auto" else options.inversion
        self.place: Place = Host() if name == "cholesky" else Device()
        self.relative_damping = options.relative_damping
        self.a = FactorSet("a", layers, fusion, options.running_average, self.place)
        self.g = FactorSet("g", layers, fusion, options.running_average, self.place)
        self.positions = np.ones(len(layers))
        self.rule = TraceRule(
            [layer.weight.size for layer in layers], options.invert_above, options.freeze_below
        )

    def refresh(
        self, a: ByLayer, g: ByLayer, positions: dict[int, float], damping: float
    ) -> tuple[ByLayer, ByLayer] | None:
        """Normalised A⁻¹ and G⁻¹ of the layers that need new ones. None if a factor overflowed."""
        if self.averages_factors:
            a = self.a.mean_over_ranks(a)
            g = self.g.mean_over_ranks(g)
        if not np.isfinite(traces := self._traces(a, g)).all():
            return None
        if self.a.running_average:
            first = bool(np.isnan(self.rule.traces).all())
            a = self.a.mean_over_time(a, first)
            g = self.g.mean_over_time(g, first)
            traces = self._traces(a, g)
        for_a = {}
        for_g = {}
        for layer, (trace_a, trace_g) in zip(a, traces.tolist(), strict=True):
            count = self.positions[layer] = positions[layer]
            added = 0 if self._is_relative(layer) else damping
            if self.rule.should_invert(layer, count * trace_a * trace_g, added):
                for_a[layer], for_g[layer] = self._dampings(layer, trace_a, trace_g, damping)
        own, contributors = self._share_out(list(for_a))
        return (
            self.a.inverses(a, for_a, own, contributors),
            self.g.inverses(g, for_g, own, contributors),
        )

    def scales(self) -> np.ndarray:
        """What each layer's product with the normalised inverses must be multiplied by."""
        return (self.a.maxima / self.positions * self.g.maxima).astype(np.float32)

    def state(self) -> dict[str, Array]:
        state = {"traces": self.rule.traces, "frozen": self.rule.frozen}
        for name, side in (("a", self.a), ("g", self.g)):
            state[f"{name}_maxima"] = side.maxima
            for layer, average in zip(self.layers, side.averages, strict=False):
                state[f"{layer.weight.name}.{name}"] = average
        return state | {"positions": self.positions}

    def _is_relative(self, index: int) -> bool:
        """Whether the layer's damping follows its factors, and not λ."""
        layer = self.layers[index]
        if any(each.one_sided for each in self.layers):
            return layer.one_sided
        return bool(self.relative_damping) and layer.is_convolution

    def _dampings(
        self, index: int, trace_a: float, trace_g: float, damping: float
    ) -> tuple[float, float]:
        if trace_a == trace_g == 0:
            # Nothing is known of its curvature. Both inverses become I, in place of 1/√λ each.
            return 1.0, 1.0
        layer = self.layers[index]
        absolute = math.sqrt(damping / self.positions[index])
        if not (self.relative_damping and self._is_relative(index)):
            return absolute, absolute
        share_a, share_g = self.relative_damping
        # A factor is all zeros behind a batch norm that starts at zero.
        return (
            share_a * trace_a / layer.a.dimension or absolute,
            share_g * trace_g / layer.g.dimension or absolute,
        )

    def _traces(self, a: ByLayer, g: ByLayer) -> np.ndarray:
        """The same on all ranks, or they would disagree on which collectives to run."""
        factors = [side[layer] for layer in a for side in (a, g)]
        traces = self.place.diagonals(factors)[:, 0].reshape(-1, 2)
        return traces if self.averages_factors else sum_arrays([traces])[0] / world()[1]

    def _share_out(self, layers: list[int]) -> tuple[set[int], int]:
        """The layers that this rank inverts, and how many ranks invert each."""
        rank, ranks = world()
        if not self.averages_factors:
            return set(layers), ranks
        costs = {
            layer: sum(s.blocks[layer].count * s.blocks[layer].width ** 3 for s in (self.a, self.g))
            for layer in layers
        }
        return {layer for layer, owner in assign_to_ranks(costs, ranks).items() if owner == rank}, 1
