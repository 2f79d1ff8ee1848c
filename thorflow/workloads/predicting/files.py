"""The predictor of a workload that has none of its own."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from thorflow.errors import InputError
from thorflow.registry.versions import ModelVersion
from thorflow.settings import Device
from thorflow.storage.urls import absolute
from thorflow.workloads.predicting.omissions import Omissions
from thorflow.workloads.predicting.predictor import Batch, Predictor
from thorflow.workloads.predictions import Json

_BATCH = 256


class FilePredictor(Predictor):
    """Hands paths and URLs to the workload's `Runtime.predict`, which reads them itself."""

    def __init__(self, version: ModelVersion, device: Device) -> None:
        super().__init__(version, device)
        self._predict = self.keep_rank().predict

    def batches(self, inputs: Iterable[Any], omissions: Omissions) -> Iterator[Batch]:
        remaining = iter(inputs)
        while files := list(itertools.islice(remaining, _BATCH)):
            if not all(isinstance(file, str) for file in files):
                raise InputError(f"{self.name} takes only paths and URLs.")
            yield Batch([{"input": file} for file in files], list(map(absolute, files)))

    def answers(self, inputs: list[str], top: int) -> list[Json]:
        return self._predict(inputs)

    def is_sample(self, given: Any, prediction: Json) -> bool:
        return not self.is_several(given)
