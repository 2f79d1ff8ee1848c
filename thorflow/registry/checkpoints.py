"""A run's checkpoints: written in the background, the last few kept, the newest whole one read."""

import logging
import math
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from thorflow.errors import CorruptError
from thorflow.records.model import Code, ModelSpec
from thorflow.records.record import Record
from thorflow.records.run import CheckpointRecord
from thorflow.registry.best import Best, BestEpochs
from thorflow.registry.curves import FILE as HISTORY
from thorflow.registry.curves import Curves
from thorflow.storage.bundle import MANIFEST, Bundle
from thorflow.storage.folder import Folder
from thorflow.storage.formats import CHECKPOINT, CHECKPOINT_PART

log = logging.getLogger(__name__)

STATE = "state.safetensors"
MOST_FAILURES_IN_A_ROW = 2


@dataclass(frozen=True)
class Checkpoint:
    step: int
    train_seconds: float
    state: dict[str, np.ndarray]
    history: Curves | None = None
    parts: int = 0
    """How many ranks left state of their own beside it."""
    model: ModelSpec | None = None
    arithmetic: str | None = None
    best: Best | None = None
    code: tuple[Code, ...] = ()

    @property
    def best_step(self) -> int | None:
        return self.best.step if self.best else None


class Checkpoints:
    def __init__(self, folder: Folder, keep: int, best: BestEpochs | None = None) -> None:
        self._folder = folder
        self._keep = keep
        self._best = best
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._failures = 0

    def newest(self, at_most: float = math.inf) -> Checkpoint | None:
        for step in reversed([step for step in self._steps() if step <= at_most]):
            try:
                if bundle := CHECKPOINT.open(self._at(step)):
                    return self._read(bundle)
            except CorruptError as error:
                log.warning("Passing over the checkpoint of step %d: %s", step, error)
        return None

    def read_part(self, step: int, rank: int) -> dict[str, np.ndarray]:
        folder = self._at(step) / f"rank-{rank}"
        if (bundle := CHECKPOINT_PART.open(folder)) is None:
            raise CorruptError(f"{folder.url} is missing.")
        return safetensors.numpy.load(bundle.read(STATE))

    def write_part(self, step: int, rank: int, state: dict[str, np.ndarray]) -> None:
        """All parts must be written before `save`, whose manifest then stands for them too."""
        files = {STATE: safetensors.numpy.save(state)}
        CHECKPOINT_PART.write(self._at(step) / f"rank-{rank}", files, Record())

    def save(self, checkpoint: Checkpoint) -> None:
        """Returns at once, unless the last checkpoint is still being written."""
        self.wait()
        files = {HISTORY: checkpoint.history.encode()} if checkpoint.history else {}
        self._writing = self._writer.submit(self._write, checkpoint, files)

    def wait(self) -> bool:
        """Whether the last one was written. Training rides out a short fault of the store."""
        writing = self._writing
        self._writing = None
        if writing is None:
            return not self._failures
        error = writing.exception()
        self._failures = self._failures + 1 if error else 0
        if error:
            if self._failures > MOST_FAILURES_IN_A_ROW:
                raise error
            log.warning("A checkpoint could not be written: %s", error)
        return error is None

    def _read(self, bundle: Bundle[CheckpointRecord]) -> Checkpoint:
        facts = dict(bundle.meta)
        best_step = facts.pop("best_step")
        state = safetensors.numpy.load(bundle.read(STATE))
        history = Curves.of(bundle)
        best = self._best.read(best_step) if self._best and best_step else None
        return Checkpoint(state=state, history=history, best=best, **facts)

    def _write(self, checkpoint: Checkpoint, files: dict[str, bytes]) -> None:
        if self._best and checkpoint.best:
            self._best.write(checkpoint.best)
        files[STATE] = safetensors.numpy.save(checkpoint.state)
        record = CheckpointRecord.model_validate(checkpoint)
        CHECKPOINT.write(self._at(checkpoint.step), files, record)
        # Later ones are damaged, or this attempt would have resumed from them: they don't count.
        earlier = [step for step in self._steps() if step <= checkpoint.step]
        # Nor does one that was cut short, or it would push out the whole one before it.
        kept = [step for step in earlier if MANIFEST in self._at(step).children()][-self._keep :]
        for step in set(earlier) - set(kept):
            self._at(step).remove()
        if self._best and checkpoint.best:
            bundles = (CHECKPOINT.open_if_whole(self._at(step)) for step in kept)
            self._best.keep_only({checkpoint.best_step, *(b.meta.best_step for b in bundles if b)})

    def _steps(self) -> list[int]:
        return sorted(int(name) for name in self._folder.children() if name.isdecimal())

    def _at(self, step: int) -> Folder:
        return self._folder / f"{step:09d}"
