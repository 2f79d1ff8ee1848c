"""The one typed configuration: recipe files, `--set` keys and the record in a manifest."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Device = Literal["Ascend", "GPU", "CPU"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
Architecture = Literal[
    "resnet18", "resnet34", "resnet50", "resnet101", "resnet152",
    "resnet20", "resnet32", "resnet56", "resnet110",
]  # fmt: skip
ModelName = Literal[Architecture, "wide_deep"]
OptimizerName = Literal["thor", "sgd", "adam", "lazy_adam", "ftrl"]
ExchangeName = Literal["all_reduce", "float16", "quantized"]
Stage = Literal["scratch", "prepare", "train", "evaluate", "publish"]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Index = Annotated[int, Field(ge=0)]

# Names and run ids become parts of store paths.
SAFE_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
BLOCK_NAME = r"^(secret|aws-credentials)/[a-z0-9-]+$"
HOST = r"^([A-Za-z0-9_][A-Za-z0-9_.-]{0,63}@)?[A-Za-z0-9][A-Za-z0-9_.:-]{0,252}$"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Preprocessing(Section):
    """How an image becomes a network's input. It is published with the model."""

    size: int = Field(224, ge=8, le=2048)
    """Height and width of the input, in pixels."""
    crop_share: float = Field(0.875, ge=0.25, le=1)
    """Share of the shorter side that the central crop keeps."""
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    """Subtracted from RGB values on a scale of 0 to 1."""
    std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)
    """Divides RGB values after that."""


class Augmentation(Section):
    random_resized_crop: bool = False
    """Train on a random 8% to 100% of the image, not on its centre."""
    shift: int = Field(0, ge=0, le=256)
    """Move the image by up to this many pixels each way."""
    flip: bool = False
    """Mirror half of the images."""
    color_jitter: Share = 0
    """Multiply brightness, contrast and saturation each by 1 ± up to this."""
    earlier_sizes: tuple[Annotated[int, Field(ge=8, le=2048)], ...] = Field((), max_length=8)
    """Progressive resizing: equal parts of the run take these sizes, and the last the model's."""


class TableSettings(Section):
    """A table of numbers and categories. What is not set is recognised from its first rows."""

    columns: tuple[str, ...] = ()
    """Names for a file without a header. By default they are `column 1` and so on."""
    label: str | None = None
    categorical: tuple[str, ...] = ()
    """Columns whose numbers are names, such as postcodes."""
    ignore: tuple[str, ...] = ()


class SourceSettings(Section):
    validation_share: float = Field(0.1, gt=0, lt=1)
    """Held out of each class, where the source has no validation split."""
    split_seed: int = Field(0, ge=0)
    """Decides which. It is not `seed`, so that all runs of a model agree."""
    unusable_share: float = Field(0.1, ge=0, lt=1)
    """More unusable images than this in a split stop the run before training."""


class DataSettings(SourceSettings):
    source: str | None = None
    """Folder, file or fsspec URL with the images."""
    shuffle_window: int = Field(65_536, ge=8192)
    """Images that are shuffled together. Their shards must fit in the cache."""
    preprocessing: Preprocessing = Preprocessing()
    augmentation: Augmentation = Augmentation()
    table: TableSettings = TableSettings()


class WideDeepSettings(Section):
    rows: int = Field(200_000, ge=1024, le=2**31)
    """Of each table. Values are hashed to rows, so have several times as many as values."""
    width: int = Field(16, ge=1, le=1024)
    hidden: tuple[Annotated[int, Field(ge=1, le=16_384)], ...] = Field((256, 128), max_length=16)
    tables: Literal["device", "host", "split"] = "device"
    """`split` keeps them on the hosts, with each row on one rank."""


class ModelSettings(Section):
    name: ModelName = "resnet50"
    outputs: int | None = Field(None, ge=2, le=1_000_000)
    """Width of the last layer, if it is to be wider than the number of classes."""
    zero_init_residual: bool = False
    """Start each residual branch at zero, so that a deep network begins as a shallow one."""
    shortcut: Literal["A", "B", "C"] = "B"
    """Where the shape changes, A pads with zeros and B projects. C projects everywhere."""
    wide_deep: WideDeepSettings = WideDeepSettings()


class RateSchedule(Section):
    peak: Positive = 0.1
    """The highest learning rate."""
    warmup_share: float = Field(0.0, ge=0, lt=1)
    """Share of the run in which the rate rises linearly to its peak."""
    warmup_from: float = Field(0.0, ge=0)
    power: float = Field(1.0, ge=0)
    """Power of the fall to 0: 1 is linear, 0 is constant."""
    zero_at_epoch: Positive | None = None
    """Epoch at which the fall reaches 0. By default, the end of the run."""
    halve_at_epochs: tuple[Positive, ...] = ()
    """The rate is halved from each of these epochs on."""
    drop_at_shares: tuple[Share, ...] = ()
    """After each of these shares of the run, the rate is multiplied by `drop_factor`."""
    drop_factor: Share = 0.1


class DampingSchedule(Section):
    initial: Positive = 0.03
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
    """A layer is inverted anew if its trace changed by more than this share."""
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


class AdamSettings(Section):
    first_decay: float = Field(0.9, ge=0, lt=1)
    second_decay: float = Field(0.999, ge=0, lt=1)
    epsilon: Positive = 1e-8


class FtrlSettings(Section):
    l1: float = Field(1e-8, ge=0)
    l2: float = Field(1e-8, ge=0)
    initial_accumulator: Positive = 1.0


class OptimizerSettings(Section):
    name: OptimizerName = "thor"
    routes: dict[str, OptimizerName] = Field(default_factory=dict)
    """By pattern, such as `wide.*`. The first that matches wins, and `name` takes the rest."""
    peaks: dict[OptimizerName, Positive] = Field(default_factory=dict)
    """A group's own `rate.peak`. The schedule's shape is the same for all."""
    exchanges: dict[OptimizerName, ExchangeName] = Field(default_factory=dict)
    """A group's own `exchange.name`."""
    rate: RateSchedule = RateSchedule()
    momentum: float = Field(0.9, ge=0, lt=1)
    dampening: float = Field(0.0, ge=0, lt=1)
    """The velocity takes in 1 − this of each gradient."""
    nesterov: bool = False
    weight_decay: float = Field(5e-4, ge=0)
    no_decay: tuple[str, ...] = ()
    """Patterns, such as `*.bias`, for the names of parameters without weight decay."""
    rate_factors: dict[str, Positive] = Field(default_factory=dict)
    """By pattern, such as `fc.*`. A parameter's rate is multiplied by all that match its name."""
    thor: ThorSettings = ThorSettings()
    adam: AdamSettings = AdamSettings()
    ftrl: FtrlSettings = FtrlSettings()

    @property
    def names(self) -> list[OptimizerName]:
        return list(dict.fromkeys([*self.routes.values(), self.name]))

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.nesterov and self.dampening:
            raise ValueError("nesterov needs a dampening of 0")
        return self


class ExchangeSettings(Section):
    """How ranks share what they learn."""

    name: Literal[ExchangeName, "block_momentum"] = "all_reduce"
    bits: int = 1
    """1, 2, 4 or 8, for `quantized`."""
    warm_start_samples: int = Field(0, ge=0)
    """Trained on before quantising begins."""
    block_samples: int = Field(120_000, ge=1)
    """Over all ranks, between two exchanges of `block_momentum`."""
    block_momentum: float | None = Field(None, ge=0, lt=1)
    """By default 1 − 1/ranks."""
    block_rate: Positive = 1.0
    block_nesterov: bool = True
    reset_momentum: bool = True
    """Of each rank's own optimizer, after each block."""
    scale_up: bool = False
    """Give each rank a whole `train.batch_size`."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.bits not in (1, 2, 4, 8):
            raise ValueError("bits must be 1, 2, 4 or 8. Without quantising, name is all_reduce")
        return self


class LossScaleSettings(Section):
    initial: float = Field(1.0, ge=1, le=2**24)
    dynamic: bool = False
    """Halve the scale at a non-finite step, and double it after `growth_steps` finite ones."""
    growth_steps: int = Field(1000, ge=1)


class TrainSettings(Section):
    epochs: float = Field(1.0, gt=0, le=100_000)
    """Passes over the training images. May be fractional."""
    epoch_size: int | None = Field(None, ge=1)
    """Images in an epoch, for `epochs` and the schedules. By default, the training images."""
    batch_size: int = Field(128, ge=1, le=1_048_576)
    """Images in a step, over all ranks."""
    micro_batch: int | None = Field(None, ge=1)
    """The most that a rank takes at once. It adds up gradients until it has its share."""
    sync_batch_norm: bool = False
    """Take batch norm's statistics over all ranks."""
    recompute: bool = False
    """Compute each block's activations again in the backward pass, to save memory."""
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    precision: Precision = "auto"
    """`auto` is bfloat16 on a CPU with instructions for it, and otherwise float32."""
    float32_batch_norm: bool = True
    """Keep batch norm in float32 when the precision is float16."""
    loss_scale: LossScaleSettings = LossScaleSettings()
    start_from: str | None = None
    """First weights: `champion` or `latest` of this name, any MODEL, or a checkpoint's URL."""
    with_optimizer_state: bool = False
    """Take their momentum and other state too."""
    new_head: bool = False
    """Take none of their last layer, even for classes of the same names."""
    frozen_stages: int = Field(0, ge=0, le=4)
    """The first layer and this many stages keep their weights and batch-norm statistics."""


class Fusion(Section):
    """How tensors are packed into all-reduce buffers."""

    split: tuple[Index, ...] = ()
    """Indices, from 0, of the last tensor of each buffer but the final one."""
    megabytes: Positive = 64
    """Size of a buffer, where no split is given."""


class CacheSettings(Section):
    """A machine's copies of shards. A store on disk is read in place, unless access is `memory`."""

    access: Literal["mapped", "memory", "disk"] = "mapped"
    """Map the files, copy them to shared memory, or read each image from disk."""
    gigabytes: Positive = 32


class KubernetesSettings(Section):
    nodes: int = Field(0, ge=0, le=512)
    """Pods of a Volcano job. With 0, Kubernetes is not used."""
    image: str | None = None
    namespace: str = "thorflow"
    queue: str = "default"
    resource: str | None = None
    """By default `huawei.com/Ascend910`, `nvidia.com/gpu` or `cpu`. A rank asks for one."""
    labels: dict[str, str] = Field(default_factory=dict)
    node_selector: dict[str, str] = Field(default_factory=dict)
    store_claim: str | None = None
    """A volume claim that holds a store on disk. It is mounted at the store's path."""


class NodeSettings(Section):
    """Other machines for the ranks. Without any, they run beside the flow."""

    hosts: tuple[Annotated[str, Field(pattern=HOST)], ...] = Field((), max_length=512)
    """Reached by `ssh`, as HOST or USER@HOST."""
    ssh_config: str | None = None
    """A file in place of ~/.ssh/config."""
    kubernetes: KubernetesSettings = KubernetesSettings()
    minimum: int | None = Field(None, ge=1)
    """Go on with as few nodes as this. By default, all are needed."""
    python: str | None = None
    """Has Thorflow installed. By default the flow's own path over SSH, and `python3` in a pod."""
    setup_script: str = "/usr/local/Ascend/ascend-toolkit/set_env.sh"
    """Sourced first on each node that has it."""

    @property
    def count(self) -> int:
        return len(self.hosts) or self.kubernetes.nodes

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if len(set(self.hosts)) < len(self.hosts):
            raise ValueError("hosts names a machine twice")
        if self.hosts and self.kubernetes.nodes:
            raise ValueError("give hosts or kubernetes.nodes, not both")
        if self.kubernetes.nodes and not self.kubernetes.image:
            raise ValueError("kubernetes.nodes needs kubernetes.image")
        return self


class Execution(Section):
    mode: Literal["graph", "pynative"] = "graph"
    jit_level: Literal["O0", "O1"] = "O0"
    """O1 fuses operators. MindSpore calls it experimental."""


class ProfileSettings(Section):
    steps: int = Field(0, ge=0, le=1000)
    """Record this many steps with MindSpore's profiler, on rank 0."""
    after_step: int = Field(10, ge=0)


class ClusterSettings(Execution):
    device: Literal["auto", Device] = "auto"
    ranks: int | None = Field(None, ge=1, le=4096)
    """Over all nodes. By default one for each accelerator (8 to another node), or one on CPU."""
    nodes: NodeSettings = NodeSettings()
    rank_table: str | None = None
    """Path or URL of HCCL's rank table. By default RANK_TABLE_FILE, and else msrun needs none."""
    sink_data: bool = False
    """Send batches ahead to a queue on the accelerator. CPU has none."""
    profile: ProfileSettings = ProfileSettings()
    kernels: Literal["auto", "standard"] = "auto"
    """`auto` takes the tuned CPU kernels where they can be built."""
    reuse_graphs: bool = True
    """On CPU, keep compiled graphs for the next run with the same settings and code."""
    cache: CacheSettings = CacheSettings()
    gradient_fusion: Fusion = Fusion()
    second_order_fusion: Fusion = Fusion()
    hang_seconds: Positive = 90
    """Ranks hang if no step ends for this long, nor for ten times the length of the last one."""
    start_seconds: Positive = 1800
    """The same limit while they start, compile or wait for the store."""


class CheckpointSettings(Section):
    every_steps: int = Field(1000, ge=1)
    keep: int = Field(2, ge=1)
    each_epoch: bool = False
    """Also write one at the end of each epoch."""
    score_each_epoch: bool = False
    """Score the validation data then, for the log and the report."""


class PromotionSettings(Section):
    floor: Share | None = None
    """Lowest top-1 or AUC of a champion. By default it must beat guessing."""
    tolerance: Share = 0.005
    """Top-1 or AUC that champions may lose, all together, since the best of them."""
    class_tolerance: Share | None = None
    """The same for each class."""


class RetentionSettings(Section):
    keep_runs: int | None = Field(None, ge=1)
    """Finished runs of this name that keep their checkpoints and dataset. By default, all."""
    keep_versions: int | None = Field(None, ge=1)
    """Newest versions to keep, besides those that an alias or a run needs. By default, all."""
    unfinished_days: float = Field(14, gt=0, le=100_000)
    """An unfinished run that began longer ago than this counts as abandoned."""


class Settings(Section):
    store: str = "thorflow-store"
    """Folder or fsspec URL for datasets, checkpoints and models."""
    name: str = Field("model", pattern=SAFE_NAME)
    """Name under which the model is published."""
    run_id: str | None = Field(None, pattern=SAFE_NAME)
    """By default, the Prefect flow run's id. Running again with the same one continues it."""
    restart_from: Stage | None = None
    """Forget what the run with this `run_id` did from that stage on."""
    skip_unchanged: bool = False
    """End at once if data, settings and code are those of this name's last finished run."""
    deadline_minutes: float | None = Field(None, gt=0, le=10**7)
    """Stop, with a checkpoint, after this long."""
    credentials: str | None = Field(None, pattern=BLOCK_NAME)
    """A Prefect block, `secret/NAME` or `aws-credentials/NAME`, that opens the store and data."""
    seed: int = Field(1, ge=0, lt=2**31)
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    train: TrainSettings = TrainSettings()
    exchange: ExchangeSettings = ExchangeSettings()
    cluster: ClusterSettings = ClusterSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    promotion: PromotionSettings = PromotionSettings()
    retention: RetentionSettings = RetentionSettings()

    @property
    def is_tabular(self) -> bool:
        return self.model.name == "wide_deep"

    def exchange_of(self, optimizer: OptimizerName) -> str:
        return self.optimizer.exchanges.get(optimizer, self.exchange.name)

    def for_ranks(self, ranks: int) -> "Settings":
        """With `scale_up` worked into the batch, which then stays whatever becomes of the ranks."""
        if not self.exchange.scale_up:
            return self
        train = self.train.model_copy(update={"batch_size": self.train.batch_size * ranks})
        exchange = self.exchange.model_copy(update={"scale_up": False})
        return self.model_copy(update={"train": train, "exchange": exchange})

    @model_validator(mode="after")
    def _agree(self) -> Self:
        in_blocks, thor = self.exchange.name == "block_momentum", "thor" in self.optimizer.names
        conflicts = {
            "cluster.sink_data takes images of one size, so no table and no earlier_sizes": (
                self.cluster.sink_data and (self.is_tabular or self.data.augmentation.earlier_sizes)
            ),
            "THOR exchanges by all_reduce or float16. Its inverses would magnify the error of "
            "quantized, and block_momentum shares no factors. Set optimizer.name to sgd": (
                thor and self.exchange_of("thor") not in ("all_reduce", "float16")
            ),
            "block_momentum exchanges weights, so it takes no optimizer.exchanges, "
            "train.sync_batch_norm, FTRL or wide_deep": in_blocks
            and (
                self.optimizer.exchanges
                or self.train.sync_batch_norm
                or "ftrl" in self.optimizer.names
                or self.is_tabular
            ),
            "wide_deep takes no train.micro_batch, train.recompute or train.frozen_stages": (
                self.is_tabular
                and (self.train.micro_batch or self.train.recompute or self.train.frozen_stages)
            ),
            "train.with_optimizer_state needs train.start_from": (
                self.train.with_optimizer_state and not self.train.start_from
            ),
        }
        for message, holds in conflicts.items():
            if holds:
                raise ValueError(message)
        return self
