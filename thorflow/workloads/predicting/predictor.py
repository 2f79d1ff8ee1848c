"""What `thorflow.load` returns. Each workload has its own kind."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from thorflow.errors import InputError
from thorflow.records.model import ModelRef
from thorflow.registry.versions import ModelVersion
from thorflow.settings import Device
from thorflow.workloads.calibration.precision import Threshold, lowest_threshold, shown_precision
from thorflow.workloads.catalog import workload_named
from thorflow.workloads.predicting.omissions import NoneUnreadable, Omissions
from thorflow.workloads.predicting.rank import KeptRank
from thorflow.workloads.predictions import Json, check_finite
from thorflow.workloads.ranked import TOP


class Batch(NamedTuple):
    places: list[Json]
    """Where each sample is from, such as {"image": path}. Its answer's keys are added to that."""
    inputs: Any


class Predictor(ABC):
    """A subclass reads all that it needs from the store in its constructor."""

    takes_bytes = False
    """Whether a file's bytes will do in place of its path."""
    takes_rows = False
    """Whether a sample may be given as a dictionary of cells."""

    def __init__(self, version: ModelVersion, device: Device) -> None:
        self.name = str(version)
        self.model = version.ref
        self.classes = self.model.classes
        self.device = device
        self._rank: KeptRank | None = None

    @classmethod
    def files_to_publish(cls, model: ModelRef) -> dict[str, bytes]:
        """Whatever it would otherwise need MindSpore to make."""
        return {}

    def example(self) -> Any:
        """A made-up input with which to warm it up, if there is one."""
        return None

    def rows_in(self, path: str) -> Iterator[Json]:
        """A table's rows as dictionaries, in the order of their predictions."""
        return iter(())

    def row_to_label(self, row: Json) -> tuple[Json, str]:
        """If it takes rows: the cells to keep for training, and the name of the label's column."""
        raise NotImplementedError

    def predict(self, inputs: Any, *, top: int = TOP, precision: float | None = None) -> Any:
        """A dictionary for one sample. For a list, folder, archive or table, a list of them.

        An input that can't be read raises InputError. `top` is how many classes are ranked.
        With a `precision`, each also says whether it is `unsure`: see `threshold_for`.
        """
        stream = self.stream(inputs, top=top, precision=precision, omissions=NoneUnreadable())
        predictions = list(stream)
        if len(predictions) == 1 and self.is_sample(inputs, predictions[0]):
            return predictions[0]
        return predictions

    def stream(
        self,
        inputs: Any,
        *,
        top: int = TOP,
        precision: float | None = None,
        omissions: Omissions | None = None,
    ) -> Iterator[Json]:
        """The same, one at a time. An unreadable file is logged, counted and passed over."""
        if top < 1:
            raise InputError(f"top is {top}, but must be at least 1.")
        threshold = None if precision is None else self.threshold_for(precision).threshold
        several = inputs if self.is_several(inputs) else [inputs]
        given = (os.fspath(each) if isinstance(each, os.PathLike) else each for each in several)
        for batch in self.batches(given, omissions or Omissions()):
            for place, answer in zip(batch.places, self.answers(batch.inputs, top), strict=True):
                if threshold is not None:
                    answer["unsure"] = answer["probability"] < threshold
                yield place | answer

    def threshold_for(self, precision: float) -> Threshold:
        """The lowest probability from which at least this share of its labels is right."""
        if not 0 < precision < 1:
            raise InputError(
                f"The precision is {precision:g}, but must be between 0 and 1, such as 0.95."
            )
        if not (levels := self.model.calibration.levels if self.model.calibration else ()):
            raise InputError(
                f"{self.name} has no calibration, so it can't answer with a precision. A "
                "model that names one class gets one in its training, from Thorflow 0.2 on."
            )
        if (found := lowest_threshold(levels, precision)) is None:
            best = math.floor(1000 * max(map(shown_precision, levels))) / 1000
            raise InputError(
                f"The {levels[0].samples:,} validation samples of {self.name} show a precision of "
                f"at most {best:g}, not {precision:g}. Ask for less, or train with more data."
            )
        return found

    @abstractmethod
    def batches(self, inputs: Iterable[Any], omissions: Omissions) -> Iterator[Batch]:
        """Reads them in order, and only a bounded number ahead."""

    @abstractmethod
    def answers(self, inputs: Any, top: int) -> list[Json]:
        """One for each sample of a batch."""

    @abstractmethod
    def is_sample(self, given: Any, prediction: Json) -> bool:
        """Whether what the caller gave is this prediction's sample, and not something around it."""

    def answers_for(self, raw: np.ndarray, top: int) -> list[Json]:
        """As its workload reads a network's outputs."""
        check_finite(raw)
        return workload_named(self.model.workload).predictions.of_outputs(raw, self.model, top)

    def draw_into(self, folder: str) -> None:
        """From now on, also writes a picture of each prediction there."""
        raise InputError(f"{self.name} takes no images, so there is nothing to draw.")

    def is_several(self, given: Any) -> bool:
        return isinstance(given, Iterable) and not isinstance(given, str | bytes | dict)

    def keep_rank(self) -> KeptRank:
        """For a model that needs MindSpore. The rank ends with the predictor."""
        self._rank = KeptRank(self.model, self.device)
        return self._rank

    def close(self) -> None:
        """Ends its MindSpore process, if it has one. The program's end does that too."""
        if self._rank:
            self._rank.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} on {self.device}>"
