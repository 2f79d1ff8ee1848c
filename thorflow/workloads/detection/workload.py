"""Object detection, as the flows see it."""

import math

from thorflow.data.dataset import PreparedDataset
from thorflow.data.samples import Samples
from thorflow.data.targets.boxes import BoxTarget
from thorflow.errors import InputError
from thorflow.models.family import families
from thorflow.records.evaluation import Evaluation
from thorflow.records.model import ModelSpec
from thorflow.settings import DataSettings, Preprocessing, Settings
from thorflow.settings.stored import changes, to_values
from thorflow.workloads.detection import report
from thorflow.workloads.detection.dataset import samples_of
from thorflow.workloads.detection.measures import MAP, MAP50, AveragePrecision
from thorflow.workloads.detection.planner import DetectorPlanner
from thorflow.workloads.detection.predictions import BoxPredictions
from thorflow.workloads.report_parts import Gallery, Part, Table, Thumbnail
from thorflow.workloads.workload import Workload

_NOT_IN_STAGES = (
    "optimizer.ema.decay",
    "exchange.name",
    "optimizer.exchanges",
    "train.with_optimizer_state",
    "train.patience",
)


class Detection(Workload):
    name = "detection"
    runtime = "thorflow.workloads.detection.runtime:DetectionRuntime"
    metrics = (MAP, MAP50)
    measure = AveragePrecision(MAP)
    other_measures = (AveragePrecision(MAP50),)
    own_settings = (
        "model.detector", "data.augmentation.flip", "data.augmentation.vertical_flip",
        "data.preprocessing.size", "data.preprocessing.mean", "data.preprocessing.std",
        "data.preprocessing.value_range", "data.preprocessing.background",
        "model.batch_norm_epsilon", "train.micro_batch", "train.frozen_stages", "cluster.sink_data",
    )  # fmt: skip
    predictions = BoxPredictions()
    planner = DetectorPlanner()
    source_hint = (
        "Set data.source to a folder or URL with images and their boxes, as in: "
        "--set data.source=FOLDER"
    )

    def target(self, settings: DataSettings, model: ModelSpec | None) -> type[BoxTarget]:
        return BoxTarget

    def check(self, settings: Settings) -> None:
        super().check(settings)
        backbones = [name for family in families() for name in family.backbones]
        if settings.model.name not in backbones:
            raise InputError(
                f"model.name is {settings.model.name}, but a detector takes {', '.join(backbones)}."
            )
        if epochs := sum(settings.model.detector.stage_epochs):
            changed = [change.key for change in changes({}, to_values(settings))]
            if keys := [key for key in _NOT_IN_STAGES if key in changed]:
                raise InputError(f"Training in four stages does not take {' or '.join(keys)}.")
            if "train.epochs" not in settings.automatic and not math.isclose(
                epochs, settings.train.epochs
            ):
                raise InputError(
                    f"train.epochs is {settings.train.epochs:g}, but the four stages take "
                    f"{epochs:g}. Set it to auto, and change model.detector.rpn_epochs and "
                    "head_epochs."
                )

    def samples(self, dataset: PreparedDataset, split: str) -> Samples:
        return samples_of(dataset, split)

    def describe_dataset(
        self, dataset: PreparedDataset, inputs: Preprocessing
    ) -> tuple[list[Table], list[Thumbnail]]:
        return [report.box_counts(dataset)], report.sample_pictures(dataset)

    def describe_evaluation(self, scores: Evaluation) -> list[Part]:
        return report.score_parts(scores)

    def show_mistakes(self, scores: Evaluation, dataset: PreparedDataset) -> Gallery | None:
        return report.worst_images(scores, dataset)

    def memory_remedy(self, settings: Settings, ranks: int) -> str:
        return (
            "Set train.micro_batch to fewer images, which keeps the batch, or lower "
            f"data.preprocessing.size ({settings.data.preprocessing.size}). Start a new run "
            "with that."
        )
