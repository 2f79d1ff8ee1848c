"""Image classification, as the flows see it."""

from thorflow.data.dataset import PreparedDataset
from thorflow.errors import InputError
from thorflow.models.family import family_of
from thorflow.records.evaluation import Evaluation
from thorflow.records.metric import Metric
from thorflow.settings import Preprocessing, Settings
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
from thorflow.workloads.classification.gallery import mistakes_gallery
from thorflow.workloads.classification.planner import ImagePlanner
from thorflow.workloads.classification.predictions import ImagePredictions
from thorflow.workloads.classification.report import contact_sheet
from thorflow.workloads.report_parts import Gallery, Part, Table, Thumbnail
from thorflow.workloads.workload import LOSS, Workload

TOP5 = Metric("top5", "Top-5", number_format=".2%", least_classes=6, is_binomial=True)


class Classification(Workload):
    name = "classification"
    runtime = "thorflow.workloads.classification.runtime:ClassificationRuntime"
    metrics = (TOP1, TOP5, MACRO_RECALL, MACRO_F1, ECE, LOSS)
    measure = Accuracy()
    other_measures = (MacroRecall(), MacroF1())
    predictions = ImagePredictions()
    planner = ImagePlanner()
    own_settings = (
        "data.augmentation", "data.preprocessing", "data.balanced_sampling", "data.decoder",
        "data.stored_side", "model.outputs", "model.shortcut", "model.zero_init_residual",
        "model.initialization", "model.head_bias", "model.batch_norm_epsilon", "train.recompute",
        "train.sync_batch_norm", "train.label_smoothing", "train.balanced_loss",
        "train.class_weights", "train.micro_batch", "train.frozen_stages",
        "cluster.decoding_processes", "cluster.sink_data",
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
            "train.recompute": train.recompute,
            "train.sync_batch_norm": train.sync_batch_norm,
        }
        if model.is_own and (keys := [key for key, is_set in for_families.items() if is_set]):
            raise InputError(
                f"Only Thorflow's networks take {' and '.join(keys)}. Unset that, and do the same "
                f"in {model.name}."
            )

    def describe_dataset(
        self, dataset: PreparedDataset, inputs: Preprocessing
    ) -> tuple[list[Table], list[Thumbnail]]:
        return [class_balance(dataset)], contact_sheet(dataset, inputs)

    def describe_evaluation(self, scores: Evaluation) -> list[Part]:
        return class_parts(scores, self.measure.unit)

    def show_mistakes(self, scores: Evaluation, dataset: PreparedDataset) -> Gallery | None:
        return mistakes_gallery(scores.mistakes, dataset) if scores.mistakes else None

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
