"""Tables, as the flows see them."""

from collections.abc import Callable, Sequence
from functools import partial

from thorflow.data.dataset import PreparedDataset
from thorflow.data.samples import Samples
from thorflow.data.sources.source import Source
from thorflow.errors import InputError
from thorflow.records.evaluation import Evaluation
from thorflow.records.metric import Metric
from thorflow.records.model import ModelSpec
from thorflow.registry.gate.measure import Measure
from thorflow.settings import DataSettings, Preprocessing, Settings
from thorflow.workloads import amounts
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
from thorflow.workloads.predictions import Predictions
from thorflow.workloads.report_parts import Part, Table, Thumbnail
from thorflow.workloads.tabular.identity import row_samples
from thorflow.workloads.tabular.measures import (
    AUC,
    AreaUnderCurve,
    LogLoss,
    RowAccuracy,
    RowMacroF1,
    RowMacroRecall,
)
from thorflow.workloads.tabular.planner import LongerPlanner, TablePlanner
from thorflow.workloads.tabular.predictions import RowPredictions
from thorflow.workloads.tabular.schema import TableModel
from thorflow.workloads.tabular.target import RowTarget
from thorflow.workloads.workload import LOSS, Workload


class Tabular(Workload):
    """With two classes."""

    name = "tabular"
    runtime = "thorflow.workloads.tabular.runtime:TabularRuntime"
    metrics: tuple[Metric, ...] = (AUC, TOP1, MACRO_RECALL, MACRO_F1, ECE, LOSS)
    measure: Measure = AreaUnderCurve()
    other_measures: tuple[Measure, ...] = (RowAccuracy(), RowMacroRecall(), RowMacroF1(), LogLoss())
    networks = ("wide_deep",)
    variants = {"number": "tabular-regression"}  # noqa: RUF012
    own_settings: tuple[str, ...] = (
        "data.table",
        "data.target",
        "model.wide_deep",
        "train.label_smoothing",
    )
    uses_tuned_kernels = False
    source_hint = "Give the table as in: --set data.source=FILE.csv"
    predictions: Predictions = RowPredictions()
    planner = TablePlanner()

    def target(
        self, settings: DataSettings, model: ModelSpec | None
    ) -> Callable[[Source], RowTarget]:
        columns = TableModel.of(model).columns if model else None
        return partial(RowTarget, settings=settings, columns=columns)

    def name_for(self, classes: Sequence[str]) -> str:
        return {1: TabularRegression, 2: Tabular}.get(len(classes), TabularMultiClass).name

    def describe_dataset(
        self, dataset: PreparedDataset, inputs: Preprocessing
    ) -> tuple[list[Table], list[Thumbnail]]:
        return [class_balance(dataset, row_samples)], []

    def samples(self, dataset: PreparedDataset, split: str) -> Samples:
        return row_samples(dataset, split)

    def check(self, settings: Settings) -> None:
        if settings.data.target == "classes":
            raise InputError("A table's row has one label, so data.target is class or number.")
        super().check(settings)
        if settings.model.name not in self.networks:
            raise InputError("The tabular workload needs model.name: wide_deep.")
        if settings.exchange.name == "block_momentum":
            raise InputError("wide_deep takes no block_momentum.")

    def describe_evaluation(self, scores: Evaluation) -> list[Part]:
        return class_parts(scores, self.measure.unit)

    def memory_remedy(self, settings: Settings, ranks: int) -> str:
        tables = settings.model.wide_deep
        return (
            f"Lower model.wide_deep.rows ({tables.rows}), model.wide_deep.width ({tables.width}) "
            f"or train.batch_size ({settings.train.batch_size}), or set model.wide_deep.tables to "
            "split. Start a new run with that."
        )


class TabularMultiClass(Tabular):
    name = "tabular-multiclass"
    metrics = (TOP1, MACRO_RECALL, MACRO_F1, ECE, LOSS)
    measure = Accuracy("rows")
    other_measures = (MacroRecall("rows"), MacroF1("rows"))
    planner = LongerPlanner()


class TabularRegression(Tabular):
    name = "tabular-regression"
    metrics = amounts.METRICS
    measure = amounts.AbsoluteError("rows")
    other_measures = (amounts.SquaredError("rows"),)
    predictions = amounts.NumberPredictions(RowPredictions())
    planner = LongerPlanner()
    decision_rule = amounts.DECISION_RULE

    def target(
        self, settings: DataSettings, model: ModelSpec | None
    ) -> Callable[[Source], RowTarget]:
        return super().target(settings.model_copy(update={"target": "number"}), model)

    def describe_labels(self, classes: Sequence[str]) -> str:
        return f"the number {classes[0]} as its label"

    def describe_dataset(
        self, dataset: PreparedDataset, inputs: Preprocessing
    ) -> tuple[list[Table], list[Thumbnail]]:
        splits = {name: row_samples(dataset, name) for name in dataset.splits}
        return [amounts.label_ranges(splits)], []

    def describe_evaluation(self, scores: Evaluation) -> list[Part]:
        return list(amounts.number_parts(scores, self.measure.unit))
