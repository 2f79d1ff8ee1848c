"""The one typed configuration: recipe files, `--set` keys and the record in a manifest."""

from thorflow.settings.cluster import (
    HOST,
    CacheSettings,
    ClusterSettings,
    Device,
    Execution,
    Fusion,
    KubernetesSettings,
    NodeSettings,
    ProfileSettings,
)
from thorflow.settings.data import (
    Augmentation,
    DataSettings,
    Preprocessing,
    TableSettings,
)
from thorflow.settings.exchange import ExchangeName, ExchangeSettings
from thorflow.settings.model import (
    DetectorSettings,
    ModelSettings,
    WideDeepSettings,
)
from thorflow.settings.optimizer import (
    WITH_CURVATURE,
    AdamSettings,
    DampingSchedule,
    EmaSettings,
    FtrlSettings,
    MuonOptions,
    MuonSettings,
    OptimizerName,
    OptimizerSettings,
    RateSchedule,
    ThorOptions,
    ThorSettings,
)
from thorflow.settings.registry import PromotionSettings, RetentionSettings
from thorflow.settings.run import BLOCK_NAME, SAFE_NAME, Settings, Stage
from thorflow.settings.section import Index, Positive, Section, Share
from thorflow.settings.source import SourceSettings
from thorflow.settings.train import CheckpointSettings, LossScaleSettings, Precision, TrainSettings

__all__ = [
    "BLOCK_NAME",
    "HOST",
    "SAFE_NAME",
    "WITH_CURVATURE",
    "AdamSettings",
    "Augmentation",
    "CacheSettings",
    "CheckpointSettings",
    "ClusterSettings",
    "DampingSchedule",
    "DataSettings",
    "DetectorSettings",
    "Device",
    "EmaSettings",
    "ExchangeName",
    "ExchangeSettings",
    "Execution",
    "FtrlSettings",
    "Fusion",
    "Index",
    "KubernetesSettings",
    "LossScaleSettings",
    "ModelSettings",
    "MuonOptions",
    "MuonSettings",
    "NodeSettings",
    "OptimizerName",
    "OptimizerSettings",
    "Positive",
    "Precision",
    "Preprocessing",
    "ProfileSettings",
    "PromotionSettings",
    "RateSchedule",
    "RetentionSettings",
    "Section",
    "Settings",
    "Share",
    "SourceSettings",
    "Stage",
    "TableSettings",
    "ThorOptions",
    "ThorSettings",
    "TrainSettings",
    "WideDeepSettings",
]
