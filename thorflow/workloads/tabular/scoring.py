"""Evaluation and prediction with Wide&Deep. Each rank holds the whole tables on its host."""

import numpy as np
from mindspore import Tensor

from thorflow.cluster.heartbeat import heart
from thorflow.data.dataset import PreparedDataset
from thorflow.data.ledger import some
from thorflow.data.samples import class_indices
from thorflow.errors import InputError
from thorflow.parallel.collectives import sum_arrays, world
from thorflow.records.evaluation import NOTHING_SCORED, Evaluation
from thorflow.records.model import ModelRef
from thorflow.registry.gate.scores import auc
from thorflow.registry.trained import stored_weights
from thorflow.settings import Execution
from thorflow.tensors.parameters import load_weights, overwrite
from thorflow.training.jobs import EvaluateJob, GateEvaluation, PredictJob
from thorflow.training.objective import Weights
from thorflow.training.runtime import compiled
from thorflow.workloads.amounts import evaluate_numbers
from thorflow.workloads.calibration.applying import calibrated, decide
from thorflow.workloads.calibration.fitting import Calibrations, Fitter, cross_fit, positions_to_fit
from thorflow.workloads.class_evaluation import class_evaluation, read_logits, stored_calibrations
from thorflow.workloads.predicting.rank import answer_arrays
from thorflow.workloads.predictions import Json, check_finite
from thorflow.workloads.tabular.calibrating import many_class_fitter, row_fitter
from thorflow.workloads.tabular.features import Records, features
from thorflow.workloads.tabular.identity import row_samples
from thorflow.workloads.tabular.network import TABLES, WideDeep
from thorflow.workloads.tabular.schema import Columns, TableModel

_BATCH = 1024
_compiled: dict[str, "_Model"] = {}


class _Model:
    def __init__(self, model: ModelRef, execution: Execution = Execution()) -> None:
        self._model = model
        self._table_model = TableModel.of(model)
        self._network = WideDeep(model, _BATCH).set_train(False)
        self._run = compiled(self._network, execution)

    def load(self, weights: Weights) -> None:
        self._weights = weights
        load_weights((p for p in self._network.get_parameters() if p.name not in TABLES), weights)

    def logits(self, records: np.ndarray, stored: Columns) -> np.ndarray:
        """For up to a batch of rows."""
        ids, dense = (
            np.resize(a, (_BATCH, a.shape[1])) for a in features(records, stored, self._table_model)
        )
        for rows in (self._network.wide.rows, self._network.deep.rows):
            overwrite(rows, self._weights[TABLES[rows.name]][ids])
        logits = self._run(Tensor(dense)).asnumpy()[: len(records)]
        check_finite(logits)
        heart.beat()
        return logits.copy()

    def all_logits(self, records: Records) -> np.ndarray:
        """The ranks share the work."""
        (rank, ranks) = world()
        own = np.zeros((records.count, len(self._model.classes)), np.float32)
        for start in range(rank * _BATCH, records.count, ranks * _BATCH):
            positions = np.arange(start, min(start + _BATCH, records.count))
            own[positions] = self.logits(records.take(positions), records.columns)
        heart.expect_delay()
        return sum_arrays([own])[0]


class NumberEvaluator:
    def __init__(self, job: EvaluateJob, dataset: PreparedDataset) -> None:
        self._job = job
        self._records = Records(dataset, "val")
        self._samples = row_samples(dataset, "val")
        self._model = _Model(job.model, job.execution)

    def __call__(self, weights: Weights) -> GateEvaluation:
        self._model.load(weights)
        return evaluate_numbers(self._job, self._samples, self._model.all_logits(self._records))


class RowEvaluator:
    def __init__(self, job: EvaluateJob, dataset: PreparedDataset) -> None:
        self._job = job
        self._records = Records(dataset, "val")
        classes = job.model.classes
        self._is_binary = len(classes) == 2
        self._samples = row_samples(dataset, "val")
        self._truth = class_indices(dataset.classes, classes)[self._samples.labels]
        if (self._truth < 0).any() and (self._is_binary or not job.known_classes_only):
            raise InputError(
                f"The data's classes are {some(dataset.classes, 10)}, "
                f"but the model's {some(classes, 10)}."
            )
        self._folds = job.folds(len(self._samples))
        self._scored = np.intersect1d(
            job.scored(len(self._truth)), np.flatnonzero(self._truth >= 0)
        )
        self._fitter: Fitter | None = None
        if job.fitting and job.selection and len(self._scored):
            train_counts = np.array([job.selection.train_counts[name] for name in classes])
            val_counts = np.bincount(self._truth[self._scored], minlength=len(classes))
            fitter = row_fitter if self._is_binary else many_class_fitter
            self._fitter = fitter(job.fitting.metric, train_counts, val_counts)
        self._model = _Model(job.model, job.execution)

    def __call__(self, weights: Weights) -> GateEvaluation:
        self._model.load(weights)
        logits = self._model.all_logits(self._records)
        calibrations = stored_calibrations(self._job)
        if self._fitter:
            at = positions_to_fit(self._scored, logits.shape[1])
            calibrations = cross_fit(self._fitter, logits[at], self._truth[at], self._folds[at])
        # As the gate will read them, so that its scores are these.
        if self._is_binary:
            outputs = np.diff(calibrated(logits, calibrations.final))[:, 0].astype(np.float32)
        else:
            outputs = decide(logits, calibrations.final)
        if not len(self._scored):
            return GateEvaluation.of(NOTHING_SCORED, outputs)
        return GateEvaluation.of(self._evaluation(logits, outputs, calibrations), outputs)

    def _evaluation(
        self, logits: np.ndarray, outputs: np.ndarray, calibrations: Calibrations
    ) -> Evaluation:
        at = self._scored
        truth = self._truth[at]
        readings = read_logits(logits[at], truth, self._folds[at], calibrations)
        fitted = calibrations if self._fitter else None
        groups = self._samples.groups[at]
        scores = class_evaluation(self._job.model.classes, truth, groups, readings, fitted)
        if not self._is_binary or len(np.unique(truth)) < 2:
            return scores
        area = auc(truth == 1, outputs[at]).value
        return scores.model_copy(update={"metrics": {"auc": area} | scores.metrics})


def predict_rows(job: PredictJob) -> list[Json]:
    """A rank's half of prediction: from batches of records to their logits."""
    columns = TableModel.of(job.model).columns
    if job.model.weights_url not in _compiled:
        model = _Model(job.model)
        model.load(stored_weights(job.model))
        _compiled[job.model.weights_url] = model
    model = _compiled[job.model.weights_url]

    def logits(records: np.ndarray) -> np.ndarray:
        parts = np.split(records, range(_BATCH, len(records), _BATCH))
        return np.concatenate([model.logits(part, columns) for part in parts])

    return answer_arrays(job, logits)
