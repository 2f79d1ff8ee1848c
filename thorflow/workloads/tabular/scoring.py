"""Evaluation and prediction with Wide&Deep. Each rank holds the whole tables on its host."""

import numpy as np
from mindspore import Tensor

from thorflow.cluster.heartbeat import heart
from thorflow.data.dataset import PreparedDataset
from thorflow.errors import DivergedError, InputError
from thorflow.models.wide_deep import TABLES, WideDeep
from thorflow.parallel.collectives import sum_arrays, world
from thorflow.records.columns import Columns
from thorflow.records.evaluation import Evaluation
from thorflow.records.model import ModelRef
from thorflow.registry.trained import stored_weights
from thorflow.settings import Execution
from thorflow.tensors.parameters import overwrite
from thorflow.training.jobs import EvaluateJob, Examination, PredictJob
from thorflow.training.objective import Evaluator, Weights
from thorflow.training.runtime import compiled
from thorflow.workloads.class_scores import class_groups, class_metrics
from thorflow.workloads.confusion import confusion_of
from thorflow.workloads.predicting.rank import answer_arrays
from thorflow.workloads.predictions import Json
from thorflow.workloads.tabular.features import Records, features, labels_of

_BATCH = 1024
_compiled: dict[str, "_Model"] = {}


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


def row_evaluator(job: EvaluateJob, dataset: PreparedDataset) -> Evaluator:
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
        truth, predicted = labels.astype(int), (logits > 0).astype(int)
        metrics = {
            "auc": roc_auc_score(labels, logits),
            **class_metrics(truth, predicted),
            "loss": np.logaddexp(0, (1 - 2 * labels) * logits).mean(),
        }
        groups = class_groups(classes, truth, predicted)
        confusion = confusion_of(classes, truth, predicted)
        evaluation = Evaluation(
            metrics=metrics, samples=records.count, groups=groups, confusion=confusion
        )
        return Examination.of(evaluation, logits)

    return score


def predict_rows(job: PredictJob) -> list[Json]:
    """A rank's half of prediction: from batches of records to their logits."""
    columns = job.model.columns
    assert columns is not None
    if job.model.weights_url not in _compiled:
        model = _Model(job.model)
        model.load(stored_weights(job.model))
        _compiled[job.model.weights_url] = model
    model = _compiled[job.model.weights_url]

    def logits(records: np.ndarray) -> np.ndarray:
        parts = np.split(records, range(_BATCH, len(records), _BATCH))
        return np.concatenate([model.logits(part, columns) for part in parts])

    return answer_arrays(job, logits)
