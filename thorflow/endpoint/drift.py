"""Compares the last day's answers with those that the model gave on its validation data."""

import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from thorflow.errors import CorruptError, InputError
from thorflow.records.evaluation import Evaluation
from thorflow.registry.gate.ancestry import seen_by
from thorflow.registry.versions import ModelVersion
from thorflow.workloads.predictions import Json
from thorflow.workloads.workload import Workload

WINDOW = 1000
_DAY_SECONDS = 86_400
_FEWEST = 30
_CLASSES = 15
_RANGES = 5
_SIGNIFICANCE = 0.001
_LEAST_DISTANCE = 0.15


class Reading(NamedTuple):
    distance: float
    """The total variation: the share of the answers that would have to change."""
    has_drifted: bool


class Signal:
    def __init__(self, expected: Sequence[int], bin_of: Callable[[Any], int]) -> None:
        self._expected = np.array(expected)
        self._bin_of = bin_of
        self._recent: deque[tuple[float, int]] = deque(maxlen=WINDOW)

    def add(self, values: Iterable[Any]) -> None:
        self._recent.extend((time.monotonic(), self._bin_of(value)) for value in values)

    def read(self) -> Reading | None:
        since = time.monotonic() - _DAY_SECONDS
        bins = [place for when, place in self._recent if when > since]
        if len(bins) < _FEWEST:
            return None
        counts = np.stack([self._expected, np.bincount(bins, minlength=len(self._expected))])
        counts = counts[:, counts.any(0)]
        shares = counts / counts.sum(1, keepdims=True)
        distance = float(np.abs(shares[0] - shares[1]).sum() / 2)
        # Both sides are samples, so this is a test of homogeneity.
        is_real = scipy.stats.chi2_contingency(counts).pvalue < _SIGNIFICANCE
        return Reading(distance, bool(is_real and distance > _LEAST_DISTANCE))


class Drift:
    """An imported model has no validation data, and so no signal."""

    def __init__(self, version: ModelVersion, workload: Workload) -> None:
        self._predictions = workload.predictions
        self.signals: dict[str, Signal] = {}
        with contextlib.suppress(CorruptError, InputError):
            if (seen := seen_by(version, workload.read_samples)) and seen.outputs is not None:
                unseen = seen.outputs[~seen.has_seen(seen.val)]
                if len(gist := self._predictions.gist_of_outputs(unseen, version.record)):
                    of_kind = _of_numbers if gist.dtype.kind == "f" else _of_classes
                    self.signals["answers"] = of_kind(gist)
        if (scores := version.record.metrics) and (signal := _of_confidence(scores)):
            self.signals["confidence"] = signal

    def add(self, prediction: Json) -> None:
        if signal := self.signals.get("answers"):
            signal.add(self._predictions.gist(prediction))
        if signal := self.signals.get("confidence"):
            signal.add([self._predictions.confidence(prediction)])


def _of_classes(names: np.ndarray) -> Signal:
    common = dict(Counter(names.tolist()).most_common(_CLASSES))
    places = {name: place for place, name in enumerate(common)}
    others = len(names) - sum(common.values())
    return Signal([*common.values(), others], lambda name: places.get(name, len(places)))


def _of_numbers(values: np.ndarray) -> Signal:
    edges = np.quantile(values, np.arange(1, _RANGES) / _RANGES)
    return _of_ranges(edges, np.bincount(np.digitize(values, edges), minlength=_RANGES).tolist())


def _of_confidence(scores: Evaluation) -> Signal | None:
    if not (scores.calibration and (levels := scores.calibration.levels)):
        return None
    chosen = levels[:: max(1, len(levels) // _RANGES)][:_RANGES]
    counts = -np.diff([each.samples for each in chosen], append=0)
    return _of_ranges(np.array([each.threshold for each in chosen[1:]]), counts.tolist())


def _of_ranges(edges: np.ndarray, counts: list[int]) -> Signal:
    return Signal(counts, lambda value: int(np.digitize(value, edges)))
