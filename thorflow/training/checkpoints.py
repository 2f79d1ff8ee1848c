"""A run's checkpoints: written in the background, the last few kept, the newest whole one read."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from thorflow.errors import CorruptError
from thorflow.store.bundle import open_bundle, write_bundle
from thorflow.store.folder import Folder

log = logging.getLogger(__name__)

KIND, VERSION = "checkpoint", 1
STATE = "state.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    step: int
    train_seconds: float
    state: dict[str, np.ndarray]


class Checkpoints:
    def __init__(self, folder: Folder, keep: int) -> None:
        self._folder, self._keep = folder, keep
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def newest(self) -> Checkpoint | None:
        for step in reversed(self._steps()):
            try:
                if bundle := open_bundle(self._at(step), KIND, VERSION):
                    state = safetensors.numpy.load(bundle.read(STATE))
                    return Checkpoint(step, bundle.meta["train_seconds"], state)
            except CorruptError as error:
                log.warning("Passing over the checkpoint of step %d: %s", step, error)
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        """Returns at once, unless the last checkpoint is still being written."""
        self.wait()
        self._writing = self._writer.submit(self._write, checkpoint)

    def wait(self) -> None:
        if self._writing is not None:
            self._writing.result()

    def _write(self, checkpoint: Checkpoint) -> None:
        files = {STATE: safetensors.numpy.save(checkpoint.state)}
        meta = {"step": checkpoint.step, "train_seconds": checkpoint.train_seconds}
        write_bundle(self._at(checkpoint.step), KIND, VERSION, files, meta)
        # Later ones are damaged, or this attempt would have resumed from them: they don't count.
        earlier = [step for step in self._steps() if step <= checkpoint.step]
        for step in earlier[: -self._keep]:
            self._at(step).remove()

    def _steps(self) -> list[int]:
        return sorted(int(name) for name in self._folder.children() if name.isdecimal())

    def _at(self, step: int) -> Folder:
        return self._folder / f"{step:09d}"
