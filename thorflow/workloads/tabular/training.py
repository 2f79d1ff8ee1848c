"""From settings and a prepared table to Wide&Deep's step and its batches."""

import math
from fnmatch import fnmatchcase
from typing import Any

import mindspore as ms
import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import prefetch
from thorflow.data.order import SampleOrder
from thorflow.errors import InputError
from thorflow.models.wide_deep import TABLES, WideDeep
from thorflow.optim import rules
from thorflow.optim.groups import route
from thorflow.optim.schedules import RunLength
from thorflow.parallel.collectives import world
from thorflow.records.columns import Columns
from thorflow.records.model import ModelRef, ModelSpec
from thorflow.settings import OptimizerName, OptimizerSettings, Settings
from thorflow.training.assemble import rate_multiple, step_parts
from thorflow.training.feeding import Batches
from thorflow.training.loss import Accuracy, SmoothedCrossEntropy
from thorflow.training.objective import Objective
from thorflow.workloads.tabular.features import Records, features, labels_of
from thorflow.workloads.tabular.step import TableStep
from thorflow.workloads.tabular.tables import Rule, Table

_FIRST_SPREAD = {"wide.table": 0.0, "deep.table": 0.01}


def table_model(settings: Settings, classes: tuple[str, ...], columns: Columns) -> ModelSpec:
    return ModelSpec(
        workload="tabular",
        model=settings.model,
        classes=classes,
        preprocessing=settings.data.preprocessing,
        columns=columns,
    )


class Rows(Objective):
    def __init__(self, settings: Settings, dataset: PreparedDataset) -> None:
        self._settings, self._records = settings, Records(dataset, "train")
        self.samples = self._records.count
        self.model = table_model(settings, dataset.classes, self._records.columns)

    def check_parent(self, parent: ModelRef) -> None:
        if parent.columns and parent.columns.categorical != self._records.columns.categorical:
            raise InputError("train.start_from has other categorical columns than this data.")

    def build(self, length: RunLength) -> TableStep:
        settings, chosen = self._settings, self._settings.optimizer
        precision = settings.train.precision
        if precision == "bfloat16" and ms.get_current_device().device_target == "CPU":
            raise InputError("train.precision: on CPU, Wide&Deep has no bfloat16")
        dtype = {"float16": ms.float16, "bfloat16": ms.bfloat16}.get(precision, ms.float32)
        network = WideDeep(self.model, settings.train.batch_size // world()[1], dtype)
        network.initialize(settings.seed)
        rows = [network.wide.rows, network.deep.rows]
        for parameter in rows:  # so that patterns find the tables by their own names
            parameter.name = TABLES[parameter.name]
        routes = route([w.name for w in network.trainable_params()], chosen.routes, chosen.name)
        tables = [self._table(each.name, each.shape[2], routes.pop(each.name)) for each in rows]
        loss = SmoothedCrossEntropy(settings.train.label_smoothing)
        parts = step_parts(settings, network, routes, length, False)
        return TableStep(network, loss, rows, tables, metric=Accuracy(), **parts)

    def batches(self, order: SampleOrder, steps: range) -> Batches:
        def make(step: int) -> tuple[np.ndarray, ...]:
            records = self._records.take(order.take(step, *world())[0])
            ids, dense = features(records, self._records.columns, self.model)
            return dense, labels_of(records, self.model.classes), ids

        return prefetch(make, steps)

    def _table(self, name: str, width: int, optimizer: OptimizerName) -> Table:
        settings, chosen = self._settings, self._settings.model.wide_deep
        first = np.random.default_rng([settings.seed, 1]).standard_normal(
            (chosen.rows, width), np.float32
        )
        first *= _FIRST_SPREAD[name]
        slot = settings.optimizer.ftrl.initial_accumulator if optimizer == "ftrl" else 0
        rule = _rule(settings.optimizer, optimizer, name)
        return Table(name, first, chosen.tables, rule, slot, every_row=optimizer == "adam")


def _rule(settings: OptimizerSettings, optimizer: OptimizerName, table: str) -> Rule:
    """THOR leaves a table to momentum SGD, as it does all that it can't precondition."""
    factors = (
        factor for pattern, factor in settings.rate_factors.items() if fnmatchcase(table, pattern)
    )
    multiple = rate_multiple(settings, optimizer) * math.prod(factors)
    exempt = any(fnmatchcase(table, pattern) for pattern in settings.no_decay)
    decay, adam = 0 if exempt else settings.weight_decay, settings.adam

    def rule(arrays: rules.Arrays, gradient: Any, rate: float, step: int) -> rules.Arrays:
        gradient, rate = gradient + arrays[0] * decay if decay else gradient, rate * multiple
        if optimizer == "ftrl":
            return rules.ftrl(arrays, gradient, rate, settings.ftrl.l1, settings.ftrl.l2)
        if optimizer in ("adam", "lazy_adam"):
            decays = adam.first_decay, adam.second_decay
            return rules.adam(arrays, gradient, rate, step, decays, adam.epsilon)
        damped = gradient * (1 - settings.dampening)
        return rules.momentum(arrays, damped, rate, settings.momentum, settings.nesterov)

    return rule
