"""From settings and a prepared table to Wide&Deep's step and its batches."""

import mindspore as ms
import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import prefetch
from thorflow.data.order import SampleOrder
from thorflow.errors import InputError
from thorflow.optim.groups import WeightOptions, route, weight_options
from thorflow.optim.schedules import RunLength
from thorflow.parallel.collectives import world
from thorflow.records.model import ModelRef, ModelSpec
from thorflow.settings import OptimizerName, Settings
from thorflow.training.assemble import assemble_step, rate_multiple, update_rule
from thorflow.training.feeding import Batches
from thorflow.training.loss import Accuracy, SmoothAbsoluteError, SmoothedCrossEntropy
from thorflow.training.objective import Objective
from thorflow.training.step import TrainStep
from thorflow.workloads.amounts import BEND, BOUNDS, LOGARITHMIC, Scale
from thorflow.workloads.catalog import workload_of
from thorflow.workloads.tabular.embeddings import Embeddings, EmbeddingTable
from thorflow.workloads.tabular.features import Records, amounts_of, features, labels_of
from thorflow.workloads.tabular.identity import row_samples
from thorflow.workloads.tabular.network import TABLES, WideDeep
from thorflow.workloads.tabular.schema import Columns, TableModel

_INITIAL_SPREAD = {"wide.table": 0.0, "deep.table": 0.01}


def model_spec(settings: Settings, classes: tuple[str, ...], columns: Columns) -> ModelSpec:
    return ModelSpec(
        workload=workload_of(settings).name,
        model=settings.model,
        classes=classes,
        columns=columns.model_dump(mode="json"),
        signature=settings.model.wide_deep.model_dump(mode="json", exclude={"tables"}),
    )


class Rows(Objective):
    def __init__(self, settings: Settings, dataset: PreparedDataset) -> None:
        self._settings = settings
        self._records = Records(dataset, "train")
        self.samples = self._records.count
        self.model = model_spec(settings, dataset.classes, self._records.columns)
        self._table_model = TableModel.of(self.model)
        self._scale = None
        if self._records.columns.label_form:
            amounts = row_samples(dataset, "train").targets
            assert amounts is not None
            self._scale = scale = Scale.of(amounts, may_take_logarithm=True)
            bounds = scale.standard(np.array([amounts.min(), amounts.max()])).tolist()
            signature = self.model.signature | {LOGARITHMIC: scale.is_logarithmic, BOUNDS: bounds}
            reading = {"calibration": scale.calibration, "signature": signature}
            self.model = self.model.model_copy(update=reading)

    def check_parent(self, parent: ModelRef) -> None:
        if TableModel.of(parent).columns.categorical != self._records.columns.categorical:
            raise InputError("train.start_from has other categorical columns than this data.")
        is_binary = len(parent.classes) == len(self.model.classes) == 2
        if parent.classes != self.model.classes and not is_binary:
            raise InputError("train.start_from has another label or other classes than this data.")

    def build(self, length: RunLength) -> TrainStep:
        settings = self._settings
        chosen = self._settings.optimizer
        precision = settings.train.precision
        if precision == "bfloat16" and ms.get_current_device().device_target == "CPU":
            raise InputError("train.precision: on CPU, Wide&Deep has no bfloat16")
        dtype = {"float16": ms.float16, "bfloat16": ms.bfloat16}.get(precision, ms.float32)
        network = WideDeep(self.model, settings.train.batch_size // world()[1], dtype)
        network.initialize(settings.seed)
        rows = [network.wide.rows, network.deep.rows]
        for parameter in rows:  # so that patterns find the tables by their own names
            parameter.name = TABLES[parameter.name]
        routes = route(network, chosen)
        options = weight_options(network, chosen.weight_decay, chosen.no_decay, chosen.rate_factors)
        tables = [
            self._table(each.name, each.shape[2], routes[each.name], options[each.name])
            for each in rows
        ]
        parts = [Embeddings(rows, tables)]
        loss = SmoothedCrossEntropy(settings.train.label_smoothing)
        metric: Accuracy | None = Accuracy()
        if self._scale:
            loss = SmoothAbsoluteError(BEND)
            metric = None
        return assemble_step(settings, network, loss, length, False, parts=parts, metric=metric)

    def batches(self, order: SampleOrder, steps: range) -> Batches:
        def make(step: int) -> tuple[np.ndarray, ...]:
            records = self._records.take(order.take(step, *world())[0])
            ids, dense = features(records, self._records.columns, self._table_model)
            if self._scale and (amounts := amounts_of(records, self._records.columns)) is not None:
                return dense, self._scale.standard(amounts)[:, None], ids
            return dense, labels_of(records, self.model.classes), ids

        return prefetch(make, steps)

    def _table(
        self, name: str, width: int, optimizer: OptimizerName, options: WeightOptions
    ) -> EmbeddingTable:
        settings = self._settings
        chosen = settings.model.wide_deep
        random = np.random.default_rng([settings.seed, 1])
        initial = random.standard_normal((chosen.rows, width), np.float32)
        initial *= _INITIAL_SPREAD[name]
        multiple = rate_multiple(settings.optimizer, optimizer)
        return EmbeddingTable(
            name,
            initial,
            chosen.tables,
            update_rule(settings.optimizer, optimizer),
            options._replace(rate_factor=multiple * options.rate_factor),
            every_row=optimizer in ("adam", "adamw"),
        )
