"""What the workloads share whose label is a number: its scale, scores, interval and answers."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thorflow.data.samples import Samples
from thorflow.records.calibration import Calibration
from thorflow.records.evaluation import NOTHING_SCORED, Evaluation
from thorflow.records.metric import Metric
from thorflow.records.model import ModelSpec
from thorflow.registry.gate.measure import Answers, Measure, Scorer
from thorflow.registry.gate.scores import Score, mean
from thorflow.training.jobs import FOLDS, EvaluateJob, GateEvaluation
from thorflow.workloads.calibration.applying import calibrated
from thorflow.workloads.predictions import Json, Predictions
from thorflow.workloads.report_parts import Part, Table

MAE = Metric("mae", "Mean absolute error", False, ",.5g", has_unit=True)
RMSE = Metric("rmse", "Root mean squared error", False, ",.5g", has_unit=True)
COVERAGE = 0.9
METRICS = (
    MAE,
    RMSE,
    Metric("r2", "R²"),
    Metric("coverage", "Within its 90% interval", number_format=".1%", largest=1, is_binomial=True),
)
DECISION_RULE = "a number, with an interval that holds the truth nine times in ten"
BEND = 0.05
"""In deviations of the label. The loss is about absolute for larger errors."""
LOGARITHMIC = "logarithmic"
BOUNDS = "bounds"
_RANGES = 5


class Scale(NamedTuple):
    """Between labels and a network's outputs, which have a mean of 0 and a deviation of 1."""

    centre: float
    spread: float
    is_logarithmic: bool

    @classmethod
    def of(cls, values: np.ndarray, may_take_logarithm: bool) -> "Scale":
        """Amounts such as prices, whose errors grow with them, are more even as logarithms."""
        values = values.astype(np.float64)
        takes = (
            may_take_logarithm and values.min() > 0 and 2 * _skew(np.log(values)) < _skew(values)
        )
        values = np.log(values) if takes else values
        return cls(float(values.mean()), float(values.std()) or 1.0, bool(takes))

    def standard(self, values: np.ndarray) -> np.ndarray:
        values = np.log(values) if self.is_logarithmic else values
        return ((values - self.centre) / self.spread).astype(np.float32)

    @property
    def calibration(self) -> Calibration:
        return Calibration(scale=self.spread, offsets=(self.centre,), decision_offsets=(0,))


def _skew(values: np.ndarray) -> float:
    return abs(float(np.mean((values - values.mean()) ** 3) / (values.std() ** 3 or 1)))


class _Error(Measure):
    @abstractmethod
    def _of(self, errors: np.ndarray, weights: np.ndarray | None = None) -> float: ...

    def scorer(self, answers: Answers) -> Scorer:
        errors = _errors(answers)
        return lambda weights: self._of(errors, weights)


class AbsoluteError(_Error):
    metric = MAE

    def _of(self, errors: np.ndarray, weights: np.ndarray | None = None) -> float:
        return float(np.average(np.abs(errors), weights=weights))

    def score(self, answers: Answers) -> Score:
        return mean(np.abs(_errors(answers)))

    def guessing(self, answers: Answers) -> float:
        truth = _truth(answers.samples)
        return self._of(truth - np.median(truth))


class SquaredError(_Error):
    metric = RMSE

    def _of(self, errors: np.ndarray, weights: np.ndarray | None = None) -> float:
        return math.sqrt(np.average(errors**2, weights=weights))

    def score(self, answers: Answers) -> Score:
        squared = mean(_errors(answers) ** 2)
        return Score(**{name: math.sqrt(max(0, value)) for name, value in squared})

    def guessing(self, answers: Answers) -> float:
        return float(_truth(answers.samples).std())


def _truth(samples: Samples) -> np.ndarray:
    assert samples.targets is not None
    return samples.targets.astype(np.float64)


def _errors(answers: Answers) -> np.ndarray:
    return answers.outputs - _truth(answers.samples)


def evaluate_numbers(job: EvaluateJob, samples: Samples, raw: np.ndarray) -> GateEvaluation:
    """The interval is split conformal. Each sample is held to one that was fitted without it."""
    calibration = job.model.calibration
    assert calibration is not None
    scaled = _scaled(raw, job.model)
    values = _in_units(scaled, job.model)
    at = job.scored(len(samples))
    if not len(at):
        return GateEvaluation.of(NOTHING_SCORED, values).with_scores(calibration=calibration)
    truth = _truth(samples)[at]
    is_logarithmic = job.model.signature.get(LOGARITHMIC)
    gaps = np.abs(scaled[at] - (np.log(truth.clip(1e-38)) if is_logarithmic else truth))
    folds = job.folds(len(samples))[at]
    by_fold = job.selection.calibrations if job.selection else ()
    if job.fitting:
        calibration = _with_interval(calibration, gaps)
        by_fold = tuple(_with_interval(calibration, gaps[folds != n]) for n in range(FOLDS))
    half_widths = np.full(len(at), calibration.half_width or 0)
    for fold, each in enumerate(by_fold):
        half_widths[folds == fold] = each.half_width or 0
    errors = values[at] - truth
    metrics = {
        "mae": np.abs(errors).mean(),
        "rmse": math.sqrt(np.mean(errors**2)),
        **({"r2": 1 - np.mean(errors**2) / truth.var()} if truth.var() else {}),
        "coverage": np.mean(gaps <= half_widths),
    }
    ranges = [
        [
            truth[part].min(),
            truth[part].max(),
            len(part),
            errors[part].mean(),
            np.abs(errors[part]).mean(),
        ]
        for part in np.array_split(np.argsort(truth, kind="stable"), min(_RANGES, len(at)))
    ]
    scores = Evaluation(
        metrics=metrics,
        samples=len(at),
        groups={},
        calibration=calibration if job.fitting else None,
        fold_calibrations=by_fold if job.fitting else (),
        details={"ranges": np.array(ranges).tolist()},
    )
    return GateEvaluation.of(scores, values)


def _with_interval(calibration: Calibration, gaps: np.ndarray) -> Calibration:
    rank = min(len(gaps), math.ceil(COVERAGE * (len(gaps) + 1)))
    half_width = float(np.sort(gaps)[rank - 1]) if rank else None
    return calibration.model_copy(update={"half_width": half_width})


def _scaled(raw: np.ndarray, model: ModelSpec) -> np.ndarray:
    """A mistyped cell could otherwise give a value far beyond any label."""
    assert model.calibration is not None
    low, high = model.signature.get(BOUNDS, (-np.inf, np.inf))
    return calibrated(raw.clip(low, high), model.calibration)[:, 0]


def _in_units(scaled: np.ndarray, model: ModelSpec) -> np.ndarray:
    return np.exp(scaled.clip(max=80)) if model.signature.get(LOGARITHMIC) else scaled


class NumberPredictions(Predictions):
    def __init__(self, of_classes: Predictions) -> None:
        """It takes the same inputs as `of_classes`."""
        self.predictor = of_classes.predictor
        self.example_input = of_classes.example_input
        self.place = of_classes.place

    def of_outputs(self, raw: np.ndarray, model: ModelSpec, top: int) -> list[Json]:
        """A model that had no validation data has no interval."""
        assert model.calibration is not None
        scaled = _scaled(raw, model)
        values = _in_units(scaled, model).tolist()
        if (half := model.calibration.half_width) is None:
            return [{"value": value, "low": None, "high": None} for value in values]
        lows, highs = (_in_units(scaled + shift, model).tolist() for shift in (-half, half))
        rows = zip(values, lows, highs, strict=True)
        return [{"value": value, "low": low, "high": high} for value, low, high in rows]

    def gist_of_outputs(self, outputs: np.ndarray, model: ModelSpec) -> np.ndarray:
        return outputs

    def describe(self, prediction: Json) -> str:
        interval = "" if prediction["low"] is None else " ({low:,.5g} to {high:,.5g})"
        return f"{prediction[self.place]}: " + f"{{value:,.5g}}{interval}".format(**prediction)


def number_parts(scores: Evaluation, unit: str) -> Sequence[Part]:
    rows = [
        (f"{low:,.5g} to {high:,.5g}", f"{count:,.0f}", f"{bias:+,.4g}", f"{error:,.4g}")
        for low, high, count, bias, error in scores.details.get("ranges", ())
    ]
    head = ("Label", unit.title(), "Mean error", MAE.title)
    return [Table("The error, from low labels to high ones", head, rows)]


def label_ranges(splits: dict[str, Samples]) -> Table:
    rows = [
        (name, *(f"{value:,.5g}" for value in np.percentile(_truth(samples), (0, 25, 50, 75, 100))))
        for name, samples in splits.items()
    ]
    return Table("The label", ("Split", "Least", "25%", "Median", "75%", "Greatest"), rows)
