"""Tables with two classes, as the flows see them."""

from collections.abc import Callable
from functools import partial

from thorflow.data.dataset import PreparedDataset
from thorflow.data.samples import Samples
from thorflow.data.sources.source import Source
from thorflow.errors import InputError
from thorflow.records.evaluation import Evaluation
from thorflow.records.model import ModelSpec
from thorflow.settings import DataSettings, Preprocessing, Settings
from thorflow.workloads.class_report import class_balance, class_parts
from thorflow.workloads.classes import ECE, MACRO_F1, MACRO_RECALL, TOP1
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
from thorflow.workloads.tabular.planner import TablePlanner
from thorflow.workloads.tabular.predictions import RowPredictions
from thorflow.workloads.tabular.target import RowTarget
from thorflow.workloads.workload import LOSS, Workload


class Tabular(Workload):
    name = "tabular"
    runtime = "thorflow.workloads.tabular.runtime:TabularRuntime"
    metrics = (AUC, TOP1, MACRO_RECALL, MACRO_F1, ECE, LOSS)
    measure = AreaUnderCurve()
    other_measures = (RowAccuracy(), RowMacroRecall(), RowMacroF1(), LogLoss())
    networks = ("wide_deep",)
    own_settings = ("data.table", "model.wide_deep", "train.label_smoothing")
    uses_tuned_kernels = False
    source_hint = "Give the table as in: --set data.source=FILE.csv"
    predictions = RowPredictions()
    planner = TablePlanner()

    def target(
        self, settings: DataSettings, model: ModelSpec | None
    ) -> Callable[[Source], RowTarget]:
        return partial(RowTarget, settings=settings, columns=model.columns if model else None)

    def describe_dataset(
        self, dataset: PreparedDataset, inputs: Preprocessing
    ) -> tuple[list[Table], list[Thumbnail]]:
        return [class_balance(dataset, row_samples)], []

    def samples(self, dataset: PreparedDataset, split: str) -> Samples:
        return row_samples(dataset, split)

    def check(self, settings: Settings) -> None:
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
