"""Image classification, as the flows see it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.data.targets.number import NumberTarget
from thorflow.data.targets.several_classes import SeveralClassesTarget
from thorflow.data.targets.target import Target
from thorflow.errors import InputError
from thorflow.models.family import family_of
from thorflow.records.evaluation import Evaluation
from thorflow.records.metric import Metric
from thorflow.records.model import ModelSpec
from thorflow.records.results import Quantization
from thorflow.registry.gate.measure import Measure
from thorflow.registry.versions import ModelVersion
from thorflow.settings import Augmentation, DataSettings, Preprocessing, Settings
from thorflow.workloads import amounts
from thorflow.workloads.calibration.applying import calibrated, decide
from thorflow.workloads.class_report import class_balance, class_parts
from thorflow.workloads.classes import (
    ECE,
    MACRO_F1,
    MACRO_RECALL,
    TOP1,
    Accuracy,
    MacroF1,
    MacroRecall,
)
from thorflow.workloads.classification import several
from thorflow.workloads.classification.planner import ImagePlanner
from thorflow.workloads.classification.predictions import ImagePredictions, SeveralPredictions
from thorflow.workloads.classification.report import contact_sheet
from thorflow.workloads.predictions import Predictions
from thorflow.workloads.report_parts import Gallery, Part, Table, Thumbnail
from thorflow.workloads.workload import LOSS, Workload

TOP5 = Metric("top5", "Top-5", number_format=".2%", least_classes=6, is_binomial=True)
_OF_ANY_LABEL = (
    "data.preprocessing", "data.decoder", "data.stored_side", "data.target", "model.shortcut",
    "model.zero_init_residual", "model.initialization", "model.head_bias",
    "model.batch_norm_epsilon", "train.recompute", "train.sync_batch_norm", "train.micro_batch",
    "train.frozen_stages", "train.candidates", "train.fit_head", "train.budget_minutes",
    "cluster.decoding_processes", "cluster.sink_data",
    *(f"data.augmentation.{key}" for key in Augmentation.model_fields.keys() - {"mixup", "cutmix"}),
)  # fmt: skip


class Classification(Workload):
    name = "classification"
    runtime = "thorflow.workloads.classification.runtime:ClassificationRuntime"
    metrics: tuple[Metric, ...] = (TOP1, TOP5, MACRO_RECALL, MACRO_F1, ECE, LOSS)
    measure: Measure = Accuracy()
    other_measures: tuple[Measure, ...] = (MacroRecall(), MacroF1())
    predictions: Predictions = ImagePredictions()
    planner = ImagePlanner()
    variants = {"classes": "multilabel", "number": "regression"}  # noqa: RUF012
    own_settings: tuple[str, ...] = (
        *_OF_ANY_LABEL, "data.augmentation", "data.balanced_sampling", "model.outputs",
        "train.label_smoothing", "train.balanced_loss", "train.class_weights",
    )  # fmt: skip
    takes_own_code = True
    source_hint = (
        "Set data.source to a folder or URL with train/<class>/ and val/<class>/, as in: "
        "--set data.source=FOLDER"
    )

    def check(self, settings: Settings) -> None:
        model = settings.model
        train = settings.train
        if not model.is_own:
            family_of(model.name)
        super().check(settings)
        for_families = {
            "model.zero_init_residual": model.zero_init_residual,
            "model.initialization": model.initialization != "uniform",
            "model.batch_norm_epsilon": model.batch_norm_epsilon != 1e-5,
            "model.head_bias": not model.head_bias,
            "model.shortcut": model.shortcut != "B",
            "train.frozen_stages": train.frozen_stages,
            "train.fit_head": train.fit_head,
            "train.recompute": train.recompute,
            "train.sync_batch_norm": train.sync_batch_norm,
        }
        if model.is_own and (keys := [key for key, is_set in for_families.items() if is_set]):
            raise InputError(
                f"Only Thorflow's networks take {' and '.join(keys)}. Unset that, and do the same "
                f"in {model.name}."
            )
        if train.fit_head and (model.outputs or train.loss or not model.head_bias):
            raise InputError(
                "train.fit_head takes no model.outputs or train.loss, and needs model.head_bias."
            )

    def describe_dataset(
        self, dataset: PreparedDataset, inputs: Preprocessing
    ) -> tuple[list[Table], list[Thumbnail]]:
        return [class_balance(dataset)], contact_sheet(dataset, inputs)

    def describe_evaluation(self, scores: Evaluation) -> list[Part]:
        return class_parts(scores, self.measure.unit)

    def show_mistakes(self, scores: Evaluation, dataset: PreparedDataset) -> Gallery | None:
        return self.explain_mistakes(scores, dataset, None)

    def explain_mistakes(
        self, scores: Evaluation, dataset: PreparedDataset, version: ModelVersion | None
    ) -> Gallery | None:
        from thorflow.workloads.classification.gallery import mistakes_gallery  # It loads ONNX.

        return mistakes_gallery(scores.mistakes, dataset, version) if scores.mistakes else None

    def outputs_of(self, raw: np.ndarray, model: ModelSpec) -> np.ndarray:
        return decide(raw, model.calibration)

    def quantize(self, version: ModelVersion, exported: ModelSpec, file: Path) -> Quantization:
        from thorflow.workloads.classification.quantizing import quantize  # It loads ONNX.

        return quantize(self, version, exported, file)

    def memory_remedy(self, settings: Settings, ranks: int) -> str:
        train = settings.train
        own = train.batch_size // ranks
        recompute = "" if settings.model.is_own else ", or set train.recompute to true"
        return (
            f"A rank takes up to {min(own, train.micro_batch or own)} images at once. Set "
            f"train.micro_batch to fewer, which keeps the batch{recompute}. A "
            f"lower train.batch_size ({train.batch_size}) or data.preprocessing.size "
            f"({settings.data.preprocessing.size}) also helps. Start a new run with that."
        )


class MultiLabel(Classification):
    name = "multilabel"
    runtime = "thorflow.workloads.classification.runtime:MultiLabelRuntime"
    metrics = (MACRO_F1, several.MICRO_F1, several.EXACT, ECE, LOSS)
    measure = several.SeveralMacroF1()
    other_measures = ()
    predictions = SeveralPredictions()
    own_settings = _OF_ANY_LABEL
    decision_rule = "each class whose probability is above that class's threshold"

    def target(self, settings: DataSettings, model: ModelSpec | None) -> type[Target]:
        return SeveralClassesTarget

    def outputs_of(self, raw: np.ndarray, model: ModelSpec) -> np.ndarray:
        return several.decided(raw, model.calibration)[1]

    def check(self, settings: Settings) -> None:
        super().check(settings)
        _refuse_own_loss(settings)

    def describe_evaluation(self, scores: Evaluation) -> list[Part]:
        return [*class_parts(scores, self.measure.unit), several.threshold_table(scores)]


class Regression(Classification):
    name = "regression"
    runtime = "thorflow.workloads.classification.runtime:RegressionRuntime"
    metrics = amounts.METRICS
    measure = amounts.AbsoluteError()
    other_measures = (amounts.SquaredError(),)
    predictions = amounts.NumberPredictions(ImagePredictions())
    own_settings = _OF_ANY_LABEL
    decision_rule = amounts.DECISION_RULE

    def target(self, settings: DataSettings, model: ModelSpec | None) -> type[Target]:
        return NumberTarget

    def outputs_of(self, raw: np.ndarray, model: ModelSpec) -> np.ndarray:
        return calibrated(raw, model.calibration)[:, 0]

    def check(self, settings: Settings) -> None:
        super().check(settings)
        _refuse_own_loss(settings)

    def describe_labels(self, classes: Sequence[str]) -> str:
        return "a number as its label"

    def describe_dataset(
        self, dataset: PreparedDataset, inputs: Preprocessing
    ) -> tuple[list[Table], list[Thumbnail]]:
        ranges = amounts.label_ranges({name: dataset.samples(name) for name in dataset.splits})
        return [ranges], contact_sheet(dataset, inputs)

    def describe_evaluation(self, scores: Evaluation) -> list[Part]:
        return list(amounts.number_parts(scores, self.measure.unit))


def _refuse_own_loss(settings: Settings) -> None:
    if settings.train.loss:
        raise InputError("train.loss is for images that have one class each.")
