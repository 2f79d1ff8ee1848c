"""THOR (Chen et al., AAAI 2021): a Kronecker-factored natural gradient in diagonal blocks."""

import logging
from collections.abc import Sequence
from typing import Any

import mindspore as ms
from mindspore import Parameter, Tensor, nn, ops

from thorflow.errors import InputError
from thorflow.optim.capture import attach, hidden_weights
from thorflow.optim.chain import Chain, Group, Link, Passed
from thorflow.optim.curvature import Curvature
from thorflow.optim.descent import InnerProduct
from thorflow.optim.precondition import Preconditioner
from thorflow.optim.refresh import RefreshClock
from thorflow.optim.schedules import Schedule, as_schedule
from thorflow.optim.sgd import take_descent
from thorflow.optim.trust import TrustRatio
from thorflow.parallel.state import Role, Variable, array_variables, parameter_variables
from thorflow.settings import Fusion, ThorOptions
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.parameters import overwrite

log = logging.getLogger(__name__)

# A block that won't invert gets a multiple of its damping, so that must not decay to 0.
LEAST_DAMPING = 1e-20


class Thor(Chain):
    """Momentum SGD on preconditioned gradients. `sgd` are the keywords of `Sgd`."""

    def __init__(
        self,
        network: nn.Cell,
        rate: float | Schedule,
        damping: float | Schedule = 0.03,
        options: ThorOptions = ThorOptions(),
        *,
        steps_per_epoch: int | None = None,
        fusion: Fusion = Fusion(),
        dtype: Any = ms.float32,
        **sgd: Any,
    ) -> None:
        precondition = Precondition(damping, options, steps_per_epoch, fusion, dtype)
        super().__init__(network, rate, [precondition, take_descent(sgd)], **sgd)

    @property
    def left_to_momentum(self) -> list[str]:
        return self.route.links[0].left_to_momentum


class Precondition(Link):
    """∇W → (1/T) · (G + √(λ/T)·I)⁻¹ · ∇W · (A + √(λ/T)·I)⁻¹, for damping λ.

    Every convolution and dense layer is tapped in place. The loss must be a mean over the batch.
    `steps_per_epoch` limits a growing interval, `fusion` packs the second-order state for the
    ranks, and `dtype` is that of the inverses. With `only_whitens`, all layers but the last pass
    unchanged, and `whitening` has their A⁻¹ for Muon.
    """

    def __init__(
        self,
        damping: float | Schedule,
        options: ThorOptions,
        steps_per_epoch: int | None = None,
        fusion: Fusion = Fusion(),
        dtype: Any = ms.float32,
        only_whitens: bool = False,
    ) -> None:
        super().__init__()
        self.damping = as_schedule(damping)
        self.options = options
        self.fusion = fusion
        self.inverse_dtype = dtype
        self.only_whitens = only_whitens
        self.kl_clip = options.kl_clip
        self.clock = RefreshClock(options.interval, options.interval_growth, steps_per_epoch)
        self.left_to_momentum: list[str] = []

    def first(self, network: nn.Cell, weights: Sequence[Parameter]) -> Sequence[Parameter]:
        options = self.options
        only = {weight.name for weight in weights}
        hidden = hidden_weights(network, only) if self.only_whitens else []
        layers = attach(network, options.block_size, options.factor_patches, only, hidden)
        if not layers:
            raise InputError("THOR found no trainable convolution or dense layer in the network")
        self.curvature = Curvature(layers, options, self.fusion)
        self.layer_count = len(layers)
        # Layers of one shape share their products. Muon's come first, and then the trust ratio's.
        kinds = [(not x.one_sided, not x.is_convolution, x.weight.shape) for x in layers]
        self.by_shape = sorted(range(len(layers)), key=kinds.__getitem__)
        return [layers[index].weight for index in self.by_shape]

    def init(self, group: Group) -> Group:
        layers = [self.curvature.layers[index] for index in self.by_shape]
        factors = group.rate_factors() if self.kl_clip else []
        self.places_by_factor = tuple(
            (factor, tuple(place for place, each in enumerate(factors) if each == factor))
            for factor in sorted(set(factors) - {1})
        )
        self.preconditioner = Preconditioner(layers, self.inverse_dtype, group.tuned)
        self.inner_product = InnerProduct(group.tuned)
        convolutions = [layer.weight for layer in layers if layer.is_convolution]
        self.trust = None
        if self.options.trust_ratio and convolutions:
            self.trust = TrustRatio(convolutions, self.options.trust_ratio, group.tuned)
        others = group.weights[len(layers) :]
        self._leave_to_momentum(others, "they belong to no convolution or dense layer it knows")
        return group

    def whitening(self) -> Tensors:
        return self.preconditioner.a_inverses[: self.preconditioner.passed]

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Passed:
        gradients = directions
        preconditioned = self.preconditioner(gradients[: self.layer_count])
        directions = preconditioned + gradients[self.layer_count :]
        if self.trust is not None:
            directions = self.trust(directions, scale)
        divergence = self._divergence(directions, gradients) * ops.square(rate * scale)
        finite = ops.logical_and(finite, ops.isfinite(divergence))
        if self.kl_clip is not None:
            scale = scale * ops.rsqrt(ops.maximum(divergence / self.kl_clip, 1.0))
        return directions, scale, finite

    def _divergence(self, directions: Tensors, gradients: Tensors) -> Tensor:
        """Σ factor² · ⟨direction, gradient⟩, since a rate factor lengthens a weight's step."""
        total = self.inner_product(directions, gradients)
        for factor, places in self.places_by_factor:
            some_directions = tuple([directions[place] for place in places])
            some_gradients = tuple([gradients[place] for place in places])
            total += (factor**2 - 1) * self.inner_product(some_directions, some_gradients)
        return total

    def probes(self) -> tuple[Parameter, ...]:
        return tuple(probe for layer in self.curvature.layers for probe in layer.probes)

    def wants_probes(self, step: int) -> bool:
        return self.clock.due(step) and bool(self.curvature.rule.live())

    def set_probing(self, active: bool) -> None:
        for layer in self.curvature.layers:
            layer.set_active(active)

    def observe(self, step: int, observations: Tensors, loss_scale: float, batch_size: int) -> None:
        a = {}
        g = {}
        positions = {}
        never_called = []
        counts = ops.stack(observations[2::3]).asnumpy()
        for index in self.curvature.rule.live():
            layer = self.curvature.layers[index]
            columns, rows = map(self.curvature.place.take, observations[3 * index : 3 * index + 2])
            factors = layer.factors(columns, rows, counts[index], loss_scale, batch_size)
            a[index] = factors.a
            g[index] = factors.g
            positions[index] = factors.positions
            if not factors.calls:
                never_called.append(layer.weight)
        self._leave_to_momentum(never_called, "their layers were not called")
        damping = max(self.damping(step), LEAST_DAMPING)
        inverses = self.curvature.refresh(a, g, positions, damping)
        if inverses is None:
            log.warning("The factors at step %d are not finite; THOR keeps its old ones", step)
            return
        stored = self.preconditioner.a_inverses, self.preconditioner.g_inverses
        for parameters, side in zip(stored, inverses, strict=True):
            for index, parameter in zip(self.by_shape, parameters, strict=True):
                if index in side:
                    overwrite(parameter, side[index])
        overwrite(self.preconditioner.scales, self.curvature.scales()[self.by_shape])
        self.clock.refreshed(step)

    @property
    def refreshes(self) -> int:
        return int(self.clock.refreshes)

    def _leave_to_momentum(self, weights: Sequence[Parameter], reason: str) -> None:
        """Vectors are not logged: every network has biases and norms."""
        new = [weight for weight in weights if weight.name not in self.left_to_momentum]
        self.left_to_momentum += [weight.name for weight in new]
        if names := ", ".join(weight.name for weight in new if weight.ndim > 1):
            log.warning("THOR leaves these weights to momentum SGD, as %s: %s", reason, names)

    def variables(self) -> list[Variable]:
        """A new run takes over only the momentum: its first step makes the inverses anew."""
        on_host = self.curvature.state() | {
            "next_refresh": self.clock.next_step,
            "interval": self.clock.interval,
            "refreshes": self.clock.refreshes,
            "since_inversion": self.curvature.rule.since_inversion,
        }
        return [
            *parameter_variables(self.preconditioner.get_parameters(), Role.PROGRESS),
            *array_variables({f"thor.{name}": array for name, array in on_host.items()}),
        ]
