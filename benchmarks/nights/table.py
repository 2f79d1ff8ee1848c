"""The census table, learnt by logistic regression on pairs of values. Like Wide&Deep, that can
learn rows by heart, so a leak shows."""

import csv
import gzip
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.nights.kinds import Night
from benchmarks.nights.pipeline import Weights, weights_of
from thorflow.data.dataset import PreparedDataset
from thorflow.data.targets.target import Watcher
from thorflow.records.model import ModelRef, ModelSpec
from thorflow.settings import DataSettings
from thorflow.settings.model import WideDeepSettings
from thorflow.workloads.tabular.features import Records, features, labels_of
from thorflow.workloads.tabular.schema import TableModel
from thorflow.workloads.tabular.workload import Tabular

_NAMES = [
    "age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation",
    "relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week",
    "native-country",
]  # fmt: skip
_CLASSES = ("<=50K", ">50K")
_WIDTH = 2**17 - 1


class Crosses:
    def fit(
        self,
        model: ModelSpec,
        dataset: PreparedDataset,
        start: Weights | None,
        effort: float,
        seed: int,
    ) -> Weights:
        inputs, labels = _read(model, dataset, "train")
        used = np.random.default_rng(seed).permutation(len(labels))[: round(effort * len(labels))]
        regression = SGDClassifier(
            "log_loss",
            alpha=3e-4,
            fit_intercept=False,
            learning_rate="constant",
            eta0=0.005,
            max_iter=2,
            tol=None,
            random_state=seed,
        )
        first = start["weights"].copy() if start else None
        regression.fit(inputs[used], labels[used], coef_init=first)
        return {"weights": regression.coef_[0]}

    def outputs(self, model: ModelRef, dataset: PreparedDataset) -> np.ndarray:
        return np.float32(_read(model, dataset, "val")[0] @ weights_of(model)["weights"])


def _read(model: ModelSpec, dataset: PreparedDataset, split: str) -> tuple[Any, np.ndarray]:
    stored = Records(dataset, split)
    records = stored.take(np.arange(stored.count))
    table_model = TableModel(columns=model.columns, **WideDeepSettings().model_dump())
    values = features(records, stored.columns, table_model)[0].astype(np.int64)
    first, second = np.triu_indices(values.shape[1])
    places = np.int32((values[:, first] * 1_000_003 + values[:, second]) % _WIDTH)
    starts = np.arange(len(places) + 1, dtype=np.int32) * len(first)
    inputs = sparse.csr_array((np.ones(places.size), places.ravel(), starts), (len(places), _WIDTH))
    return inputs, labels_of(records, dataset.classes)


class Census:
    """Each row also gets a count of `days`. With a key, that rises each night."""

    warm_share = 0.5

    def __init__(
        self, data: Path, work: Path, truth: int, random: np.random.Generator, has_key: bool
    ) -> None:
        rows = []
        for file in sorted(data.glob("adult-*.csv.gz")):
            with gzip.open(file, "rt") as text:
                rows += filter(None, csv.reader(text, skipinitialspace=True))
        cells = random.permutation(np.array(rows, object))
        labels = np.array([label.startswith(">") for label in cells[:, -1]], int)
        self._cells = cells[:, :-1]
        self._days = random.integers(1000, size=len(cells))
        self._has_key = has_key
        self._folder = work / "table"
        self.labels = labels[:-truth]
        self.learner = Crosses()

        unseen = np.arange(len(self.labels), len(cells))
        night = Night(unseen, labels[unseen], np.full(truth, ""))
        both = night + night
        settings = self.write(replace(both, own_split=np.arange(2 * truth) < truth), 0)
        store = str(work / "truth")
        prepared = Tabular().prepare(
            str(self._folder), store, DataSettings(**settings["data"]), Watcher()
        )
        self._truth = PreparedDataset(store, prepared.fingerprint)

    def write(self, night: Night, number: int) -> dict[str, Any]:
        """Gives the night's settings."""
        cells = self._cells[night.items]
        for name, factor in (("age", 12), ("hours-per-week", 60), ("capital-gain", 100)):
            chosen = night.forms == "units", _NAMES.index(name)
            cells[chosen] = cells[chosen].astype(int) * factor
        for name in ("education", "education-num", "marital-status", "relationship"):
            chosen = night.forms == "degraded", _NAMES.index(name)
            cells[chosen] = np.roll(cells[chosen], 1)
        days = self._days[night.items] + number * (self._has_key or night.must_start_warm)
        rows = np.column_stack([cells, days, np.array(_CLASSES)[night.labels]])
        header = [*_NAMES, "days", "income"]
        if self._has_key:
            rows = np.column_stack([night.items, rows])
            header.insert(0, "customer")
        if night.is_renamed:
            rows = rows[::-1]
        files = {"rows.csv": rows}
        if night.own_split is not None:
            files = {"train.csv": rows[~night.own_split], "val.csv": rows[night.own_split]}
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        for name, part in files.items():
            text = "\n".join(",".join(map(str, row)) for row in (header, *part.tolist()))
            kept = round(len(text) * np.mean(night.forms != "cut"))
            (self._folder / name).write_text(text[:kept])
        table = {"label": "income"} | ({"key": "customer"} if self._has_key else {})
        return {
            "model": {"name": "wide_deep"},
            "data": {"source": str(self._folder), "table": table},
        }

    def true_score(self, model: ModelRef, metric: str) -> float:
        inputs, labels = _read(model, self._truth, "val")
        return roc_auc_score(labels, inputs @ weights_of(model)["weights"])
