"""The `optimizer` section, with its schedules."""

from typing import Literal, Self

from pydantic import Field, model_validator

from thorflow.settings.exchange import ExchangeName
from thorflow.settings.section import Positive, Section, Share

OptimizerName = Literal["thor", "thor_muon", "muon", "sgd", "adam", "adamw", "lazy_adam", "ftrl"]
WITH_CURVATURE: tuple[OptimizerName, ...] = ("thor", "thor_muon")


class RateSchedule(Section):
    peak: Positive = 0.1
    """The highest learning rate."""
    warmup_share: float = Field(0.0, ge=0, lt=1)
    """Share of the run in which the rate rises linearly to its peak."""
    warmup_from: float = Field(0.0, ge=0)
    """The rate at the start of the warm-up."""
    shape: Literal["polynomial", "cosine"] = "polynomial"
    """How the rate falls from its peak to 0."""
    power: float = Field(1.0, ge=0)
    """Power of a polynomial fall: 1 is linear, 0 is constant."""
    zero_at_epoch: Positive | None = None
    """Epoch at which the fall reaches 0. By default, the end of the run."""
    halve_at_epochs: tuple[Positive, ...] = ()
    """The rate is halved from each of these epochs on."""
    drop_at_shares: tuple[Share, ...] = ()
    """After each of these shares of the run, the rate is multiplied by `drop_factor`."""
    drop_factor: Share = 0.1
    """See `drop_at_shares`."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.shape == "cosine" and self.power != 1:
            raise ValueError(f"shape: cosine takes no power, but it is {self.power:g}. Set it to 1")
        return self


class DampingSchedule(Section):
    initial: Positive = 0.03
    """THOR's damping λ at the start. More makes its steps smaller, and more like SGD's."""
    decay: float = Field(1.0, gt=0, le=1)
    """Factor by which damping falls, smoothly, in `decay_epochs`."""
    decay_epochs: Positive | None = None
    """By default, the length of the run."""


class ThorOptions(Section):
    block_size: int = Field(128, ge=1, le=8192)
    """Width of a factor's diagonal blocks."""
    interval: int = Field(100, ge=1, le=2**40)
    """Steps from the first refresh to the second."""
    interval_growth: float = Field(1.0, ge=1)
    """Factor by which the interval grows after each refresh, up to one epoch."""
    invert_above: float = Field(0.01, ge=0)
    """A layer is inverted anew if its trace changed by more than this share since its inversion."""
    freeze_below: float = Field(0.0, ge=0)
    """A layer is never refreshed again if its trace changed by less than this share."""
    average: Literal["factors", "inverses"] = "factors"
    """What the ranks average. With `inverses` the result depends on the number of ranks."""
    inversion: Literal["auto", "cholesky", "products"] = "auto"
    """`auto` is Cholesky on CPU, and matrix products on an accelerator."""
    running_average: float = Field(0.0, ge=0, lt=1)
    """Weight of the old factors at a refresh."""
    kl_clip: Positive | None = None
    """Upper bound on rate² · Σ⟨preconditioned gradient, gradient⟩."""
    factor_patches: int | None = Field(None, ge=1)
    """Take A from as few of a rank's images as hold this many patches. By default, from all."""
    relative_damping: tuple[Positive, Positive] | None = None
    """Damp a convolution's A and G by these shares of their mean eigenvalues instead."""
    trust_ratio: Positive | None = None
    """Rescale a convolution's preconditioned gradient to this share of its weights' length."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.freeze_below > self.invert_above:
            raise ValueError("freeze_below must not be greater than invert_above")
        if self.running_average and self.average == "inverses":
            raise ValueError("running_average needs average: factors")
        return self


class ThorSettings(ThorOptions):
    damping: DampingSchedule = DampingSchedule()


class MuonOptions(Section):
    trust_ratio: Positive = 0.19
    """A hidden layer's step is the rate times this share of its weights' length."""
    momentum: float = Field(0.7, ge=0, lt=1)
    """Nesterov's momentum of the hidden layers."""
    rows: int = Field(128, ge=1, le=8192)
    """The most outputs of a layer that are orthogonalised together."""


class MuonSettings(MuonOptions):
    damping: Positive = 1.0
    """`thor_muon` damps a hidden layer's A by this share of its mean eigenvalue."""
    head_damping: Positive = 0.3
    """`thor_muon` gives the last layer to THOR, with this damping λ."""
    block_size: int = Field(288, ge=1, le=8192)
    """Width of the diagonal blocks of `thor_muon`'s factors."""


class AdamSettings(Section):
    first_decay: float = Field(0.9, ge=0, lt=1)
    """β₁, for the running mean of the gradients."""
    second_decay: float = Field(0.999, ge=0, lt=1)
    """β₂, for the running mean of their squares."""
    epsilon: Positive = 1e-8
    """Added to the root of that mean before dividing by it."""


class FtrlSettings(Section):
    l1: float = Field(1e-8, ge=0)
    """Strength of the L1 penalty, which sets small weights to exactly 0."""
    l2: float = Field(1e-8, ge=0)
    """Strength of the L2 penalty."""
    initial_accumulator: Positive = 1.0
    """First value of each weight's sum of squared gradients."""


class EmaSettings(Section):
    decay: float | None = Field(None, gt=0, lt=1)
    """Evaluate and publish a moving average of the weights, which keeps this share at each step."""
    warmup: bool = True
    """Keep at most (1 + step)/(10 + step), so that the first weights are soon forgotten."""


class OptimizerSettings(Section):
    name: OptimizerName = "thor"
    """The optimizer of all parameters that `routes` gives to no other. A recipe that names none
    gets [the default optimizer](recipes.md#the-default-optimizer), with settings of its own."""
    routes: dict[str, OptimizerName] = Field(default_factory=dict)
    """By pattern, such as `wide.*`. The first that matches wins, and `name` takes the rest."""
    peaks: dict[OptimizerName, Positive] = Field(default_factory=dict)
    """A group's own `rate.peak`. The schedule's shape is the same for all."""
    exchanges: dict[OptimizerName, ExchangeName] = Field(default_factory=dict)
    """A group's own `exchange.name`."""
    rate: RateSchedule = RateSchedule()
    momentum: float = Field(0.9, ge=0, lt=1)
    """Share of the velocity that `thor` and `sgd` keep at each step, and Muon outside the hidden
    layers."""
    dampening: float = Field(0.0, ge=0, lt=1)
    """A gradient is multiplied by 1 − dampening before it is added to the velocity."""
    nesterov: bool = False
    """Use Nesterov's momentum. It needs a `dampening` of 0."""
    weight_decay: float = Field(5e-4, ge=0)
    """This times a weight is added to its gradient. `adamw` shrinks the weight directly."""
    no_decay: tuple[str, ...] = ()
    """Patterns, such as `*.bias`, for the names of parameters without weight decay."""
    rate_factors: dict[str, Positive] = Field(default_factory=dict)
    """By pattern, such as `fc.*`. A parameter's rate is multiplied by all that match its name."""
    clip_norm: Positive | None = None
    """Shrink a step's gradients until their joint L2 norm is at most this."""
    ema: EmaSettings = EmaSettings()
    thor: ThorSettings = ThorSettings()
    muon: MuonSettings = MuonSettings()
    """For `muon` and `thor_muon`."""
    adam: AdamSettings = AdamSettings()
    """For `adam`, `adamw` and `lazy_adam`."""
    ftrl: FtrlSettings = FtrlSettings()

    @property
    def names(self) -> list[OptimizerName]:
        return list(dict.fromkeys([*self.routes.values(), self.name]))

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.nesterov and self.dampening:
            raise ValueError("nesterov needs a dampening of 0")
        if set(WITH_CURVATURE) <= set(self.names):
            raise ValueError("one network can't have both thor and thor_muon")
        return self
