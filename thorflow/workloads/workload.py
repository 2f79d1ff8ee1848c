"""What the flows need of a kind of task. It runs in the flow's process, without MindSpore."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.data.samples import Samples
from thorflow.data.sources.source import Source
from thorflow.data.targets.classes import ClassTarget
from thorflow.data.targets.target import Target, Watcher
from thorflow.errors import InputError
from thorflow.records.evaluation import Evaluation
from thorflow.records.metric import Metric
from thorflow.records.model import ModelSpec
from thorflow.records.preparation import Preparation
from thorflow.records.results import Quantization
from thorflow.registry.gate.measure import Measure
from thorflow.registry.versions import ModelVersion
from thorflow.settings import DataSettings, Preprocessing, Settings
from thorflow.settings.code import ARGUMENTS_OF
from thorflow.settings.stored import functions_of
from thorflow.workloads.planner import Planner
from thorflow.workloads.predictions import Predictions
from thorflow.workloads.report_parts import Gallery, Part, Table, Thumbnail

LOSS = Metric("loss", "Validation loss", higher_is_better=False)


class Workload:
    name: str
    """Stored with each model."""
    runtime: str
    """MODULE:CLASS of its `Runtime`, which only a rank imports."""
    metrics: tuple[Metric, ...]
    """All that its evaluations may have, in the order in which they are shown."""
    measure: Measure
    """What the gate and the choice of the best epoch go by, unless `promotion.metric` is set."""
    other_measures: tuple[Measure, ...] = ()
    """The further choices for `promotion.metric`."""
    networks: tuple[str, ...] = ()
    """Values of `model.name` that choose this workload."""
    variants: Mapping[str, str] = {}
    """By `data.target`, the workloads that take its place."""
    decision_rule: str = ""
    """How an output becomes an answer, in words, unless that is the choice of one class."""
    own_settings: tuple[str, ...] | None = None
    """The keys and sections that it takes, of those that not every workload does. None is all."""
    uses_tuned_kernels: bool = True
    takes_own_code: bool = False
    """Whether `model.name` and `train.loss` may name the user's functions."""
    source_hint: str = "Give it as in: --set data.source=PATH"
    predictions: Predictions = Predictions()
    planner: Planner = Planner()

    def prepare(
        self,
        source: str,
        store: str,
        settings: DataSettings,
        watcher: Watcher,
        model: ModelSpec | None = None,
    ) -> Preparation:
        """Writes a dataset to the store. With `model`, only what it takes to evaluate that."""
        target = self.target(settings, model)
        only_val = model is not None
        return prepare(
            source, store, target, validation_only=only_val, settings=settings, watcher=watcher
        )

    def target(self, settings: DataSettings, model: ModelSpec | None) -> Callable[[Source], Target]:
        """The codec for what its samples are labelled with."""
        return partial(ClassTarget, is_sure=bool(settings.target or model))

    def name_for(self, classes: Sequence[str]) -> str:
        """The workload for data that this one has prepared, and found those classes in."""
        return self.name

    def describe_labels(self, classes: Sequence[str]) -> str:
        return f"{len(classes):,} classes"

    def samples(self, dataset: PreparedDataset, split: str) -> Samples:
        """In the split's order, which is that of a model's outputs."""
        return dataset.samples(split)

    def measure_by(self, metric: str | None) -> Measure:
        """For a value of `promotion.metric`."""
        measures = {each.metric.name: each for each in (self.measure, *self.other_measures)}
        if metric is not None and metric not in measures:
            raise InputError(
                f"promotion.metric is {metric}, but for the {self.name} workload it must be one "
                f"of {', '.join(measures)}."
            )
        return self.measure if metric is None else measures[metric]

    def check(self, settings: Settings) -> None:
        """Raises InputError for settings that it can't train with."""
        metric = self.measure_by(settings.promotion.metric).metric
        for name in ("floor", "tolerance"):
            if (value := getattr(settings.promotion, name) or 0) > metric.largest:
                raise InputError(
                    f"promotion.{name} is {value:g}, but {metric.title} is at most "
                    f"{metric.largest:g}."
                )
        self._check_own_code(settings)

    def owns(self, key: str) -> bool:
        owned = self.own_settings
        return owned is None or any(f"{key}.".startswith(f"{each}.") for each in owned)

    def _check_own_code(self, settings: Settings) -> None:
        functions = functions_of(settings)
        arguments = {"model.name": settings.model.args, "train.loss": settings.train.loss_args}
        for key, keywords in arguments.items():
            if key in functions and not self.takes_own_code:
                raise InputError(
                    f"{key} names a function, but the {self.name} workload takes none."
                )
            if keywords and key not in functions:
                raise InputError(f"{ARGUMENTS_OF[key]} is set, but {key} names no function.")
            if "outputs" in keywords:
                raise InputError(f"{ARGUMENTS_OF[key]} may not hold outputs. Set model.outputs.")

    def describe_dataset(
        self, dataset: PreparedDataset, inputs: Preprocessing
    ) -> tuple[list[Table], list[Thumbnail]]:
        """Its part of a dataset's report."""
        return [], []

    def describe_evaluation(self, scores: Evaluation) -> Sequence[Part]:
        """Its part of a report, beyond the metrics."""
        return []

    def show_mistakes(self, scores: Evaluation, dataset: PreparedDataset) -> Gallery | None:
        """Pictures from the dataset that was scored."""
        return None

    def explain_mistakes(
        self, scores: Evaluation, dataset: PreparedDataset, version: ModelVersion | None
    ) -> Gallery | None:
        """The same, for a workload that runs the model on them."""
        return self.show_mistakes(scores, dataset)

    def quantize(self, version: ModelVersion, exported: ModelSpec, file: Path) -> Quantization:
        """Replaces its exported ONNX file with one in int8."""
        raise InputError(f"A model of the {self.name} workload is not exported as int8.")

    def memory_remedy(self, settings: Settings, ranks: int) -> str:
        batch = settings.train.batch_size
        return f"Lower train.batch_size ({batch}), and start a new run with that."

    def read_samples(self, store: str, fingerprint: str, split: str) -> Samples:
        return self.samples(PreparedDataset(store, fingerprint), split)

    def shown_metrics(self, values: Mapping[str, float], classes: int) -> list[Metric]:
        return [m for m in self.metrics if m.name in values and classes >= m.least_classes]
