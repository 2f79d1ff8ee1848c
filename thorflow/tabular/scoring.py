"""Evaluation and prediction with Wide&Deep. Each rank holds the whole tables on its host."""

import itertools
from collections.abc import Callable, Mapping

import numpy as np
from mindspore import Tensor
from scipy.special import expit

from thorflow.data.dataset import PreparedDataset
from thorflow.distributed.exchange import sum_arrays, world
from thorflow.distributed.heartbeat import heart
from thorflow.distributed.jobs import EvaluateJob, Examination, Predictions, PredictJob
from thorflow.errors import DivergedError, InputError
from thorflow.models.parameters import overwrite
from thorflow.records.columns import Columns
from thorflow.records.evaluation import ClassScore, Evaluation
from thorflow.records.model import ModelRef
from thorflow.settings import Execution
from thorflow.tabular.features import Records, features, labels_of
from thorflow.tabular.network import TABLES, WideDeep
from thorflow.tabular.rows import as_records, read_rows
from thorflow.training.runtime import compiled

Weights = Mapping[str, np.ndarray]
_BATCH = 1024


class _Model:
    def __init__(self, model: ModelRef, execution: Execution = Execution()) -> None:
        self._model, self._network = model, WideDeep(model, _BATCH).set_train(False)
        self._run = compiled(self._network, execution)

    def load(self, weights: Weights) -> None:
        self._weights = weights
        for parameter in self._network.get_parameters():
            if parameter.name not in TABLES:
                overwrite(parameter, weights[parameter.name])

    def logits(self, records: np.ndarray, stored: Columns) -> np.ndarray:
        """Of the second class, for up to a batch of rows."""
        ids, dense = (
            np.resize(a, (_BATCH, a.shape[1])) for a in features(records, stored, self._model)
        )
        for rows in (self._network.wide.rows, self._network.deep.rows):
            overwrite(rows, self._weights[TABLES[rows.name]][ids])
        logits = self._run(Tensor(dense)).asnumpy()[: len(records), 1]
        if not np.isfinite(logits).all():
            raise DivergedError("The model's outputs are not finite: its training diverged.")
        heart.beat()
        return logits.copy()


def row_scorer(job: EvaluateJob, dataset: PreparedDataset) -> Callable[[Weights], Examination]:
    from sklearn.metrics import roc_auc_score  # It takes a second to import.

    records, classes = Records(dataset, "val"), job.model.classes
    if dataset.classes != classes:
        raise InputError(
            f"The data's classes are {' and '.join(dataset.classes)}, "
            f"but the model's {' and '.join(classes)}."
        )
    (rank, ranks), model = world(), _Model(job.model, job.execution)

    def score(weights: Weights) -> Examination:
        model.load(weights)
        own = np.zeros((2, records.count), np.float32)
        for start in range(rank * _BATCH, records.count, ranks * _BATCH):
            positions = np.arange(start, min(start + _BATCH, records.count))
            batch = records.take(positions)
            own[:, positions] = model.logits(batch, records.columns), labels_of(batch, classes)
        logits, labels = sum_arrays([own])[0].astype(np.float64)
        right = (logits > 0) == labels
        evaluation = Evaluation(
            auc=roc_auc_score(labels, logits),
            top1=right.mean(),
            top5=1,
            loss=np.logaddexp(0, (1 - 2 * labels) * logits).mean(),
            val_samples=records.count,
            per_class={
                name: ClassScore(
                    samples=int((labels == n).sum()), correct=int(right[labels == n].sum())
                )
                for n, name in enumerate(classes)
            },
        )
        return Examination.of(evaluation, logits)

    return score


def predict_rows(job: PredictJob, weights: Weights) -> Predictions:
    model, columns, top = _Model(job.model), job.model.columns, []
    assert columns is not None
    model.load(weights)
    rows = (row for url in job.images for row in read_rows(url, columns, labelled=False))
    while batch := list(itertools.islice(rows, _BATCH)):
        for chance in expit(
            model.logits(as_records(batch, columns), columns).astype(float)
        ).tolist():
            both = zip(job.model.classes, (1 - chance, chance), strict=True)
            top.append(tuple(sorted(both, key=lambda pair: -pair[1])))
    return Predictions(top=tuple(top))
