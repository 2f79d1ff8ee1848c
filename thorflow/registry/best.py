"""The weights of a run's best epoch so far. Checkpoints refer to them, and so share one copy."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from thorflow.errors import CorruptError
from thorflow.records.record import Record
from thorflow.registry.trained import WEIGHTS
from thorflow.storage.folder import Folder
from thorflow.storage.formats import BEST_EPOCH

FOLDER = "best"


@dataclass(frozen=True)
class Best:
    step: int
    weights: dict[str, np.ndarray]


class BestEpochs:
    def __init__(self, run: Folder) -> None:
        self._folder = run / FOLDER
        self._stored: Best | None = None

    def read(self, step: int) -> Best:
        if (bundle := BEST_EPOCH.open(self._at(step))) is None:
            raise CorruptError(f"{self._at(step).url} is missing.")
        self._stored = Best(step, safetensors.numpy.load(bundle.read(WEIGHTS)))
        return self._stored

    def write(self, best: Best) -> None:
        """Unless they are those that were last written or read."""
        if best is not self._stored:
            files = {WEIGHTS: safetensors.numpy.save(best.weights)}
            BEST_EPOCH.write(self._at(best.step), files, Record())
            self._stored = best

    def keep_only(self, steps: Collection[int | None]) -> None:
        for name in self._folder.children():
            if name.isdecimal() and int(name) not in steps:
                (self._folder / name).remove()

    def _at(self, step: int) -> Folder:
        return self._folder / f"{step:09d}"
