"""The keys at the top, and the rules that span sections."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from thorflow.settings.cluster import ClusterSettings
from thorflow.settings.data import DataSettings
from thorflow.settings.exchange import ExchangeSettings
from thorflow.settings.model import ModelSettings
from thorflow.settings.optimizer import WITH_CURVATURE, OptimizerName, OptimizerSettings
from thorflow.settings.registry import PromotionSettings, RetentionSettings
from thorflow.settings.section import Section
from thorflow.settings.train import CheckpointSettings, TrainSettings

Stage = Literal["scratch", "prepare", "train", "evaluate", "publish"]

# Names and run ids become parts of store paths.
SAFE_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
BLOCK_NAME = r"^(secret|aws-credentials)/[a-z0-9-]+$"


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
    workload: str | None = None
    """`classification`, `detection`, `tabular` or an installed one. By default it follows from
    `model.name`."""
    seed: int = Field(1, ge=0, lt=2**31)
    """Decides the first weights, the order of the samples and the augmentation."""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    train: TrainSettings = TrainSettings()
    exchange: ExchangeSettings = ExchangeSettings()
    cluster: ClusterSettings = ClusterSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    promotion: PromotionSettings = PromotionSettings()
    retention: RetentionSettings = RetentionSettings()

    _automatic: frozenset[str] = PrivateAttr(frozenset())

    @property
    def automatic(self) -> frozenset[str]:
        """The keys that are still `auto`. Until they are worked out, they hold their defaults."""
        return self._automatic

    def with_automatic(self, keys: Iterable[str]) -> Self:
        copy = self.model_copy()
        copy._automatic = frozenset(keys)
        return copy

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
        in_blocks = self.exchange.name == "block_momentum"
        of_thor = {self.exchange_of(n) for n in self.optimizer.names if n in WITH_CURVATURE}
        conflicts = {
            "cluster.sink_data takes images of one size, so no earlier_sizes": (
                self.cluster.sink_data and self.data.augmentation.earlier_sizes
            ),
            "THOR exchanges by all_reduce or float16. Its inverses would magnify the error of "
            "quantized, and block_momentum shares no factors. Set optimizer.name to sgd": (
                of_thor - {"all_reduce", "float16"}
            ),
            "block_momentum exchanges weights, so it takes no optimizer.exchanges, "
            "train.sync_batch_norm or FTRL": in_blocks
            and (
                self.optimizer.exchanges
                or self.train.sync_batch_norm
                or "ftrl" in self.optimizer.names
            ),
            "train.loss takes the place of the built-in loss, so it takes no train.class_weights "
            "or train.balanced_loss. Unset those, or use data.balanced_sampling": (
                self.train.loss and (self.train.class_weights or self.train.balanced_loss)
            ),
            "train.with_optimizer_state needs train.start_from": (
                self.train.with_optimizer_state and not self.train.start_from
            ),
        }
        for message, holds in conflicts.items():
            if holds:
                raise ValueError(message)
        return self
