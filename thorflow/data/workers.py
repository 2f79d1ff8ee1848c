"""Processes that decode training images, so that they share no interpreter lock with the step.

A worker reads requests from its standard input, and ends with it. Pixels come back in memory that
has no name, so a killed rank leaves nothing behind, and a container's small /dev/shm is no limit.
"""

import contextlib
import json
import mmap
import os
import queue
import subprocess
import sys

import numpy as np

from thorflow.data.dataset import Location, Split, as_picture
from thorflow.data.images import Picture
from thorflow.data.transforms import training_pixels
from thorflow.errors import RankError
from thorflow.settings import DataSettings

_DONE = "done\n"
_EVICTED = "evicted\n"
_NEEDED = {"decoder", "preprocessing", "augmentation"}


class _Worker:
    def __init__(self, data: DataSettings, most_bytes: int) -> None:
        descriptor = os.memfd_create("pixels")
        os.ftruncate(descriptor, most_bytes)
        self.memory = np.frombuffer(mmap.mmap(descriptor, most_bytes), np.uint8)
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                __name__,
                str(descriptor),
                data.model_dump_json(include=_NEEDED),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[descriptor],
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            text=True,
        )
        os.close(descriptor)

    def ask(self, request: object) -> str:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self.process.stdin, flush=True)
        if answer := self.process.stdout.readline():
            return answer
        raise RankError(f"A process that decodes images ended with status {self.process.wait()}.")


class Workers:
    """As many threads as there are processes may call `pixels` at once."""

    def __init__(self, count: int, data: DataSettings, most_bytes: int) -> None:
        self._all = [_Worker(data, most_bytes) for _ in range(count)]
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for worker in self._all:
            self._idle.put(worker)

    def pixels(self, split: Split, indices: np.ndarray, draws: np.ndarray, size: int) -> np.ndarray:
        worker = self._idle.get()
        try:
            while worker.ask([split.locations(indices), draws.tobytes().hex(), size]) == _EVICTED:
                continue
            return _batch_in(worker.memory, len(indices), size).copy()
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._all:
            with contextlib.suppress(BrokenPipeError), worker.process:
                worker.process.kill()


def _batch_in(memory: np.ndarray, images: int, size: int) -> np.ndarray:
    return memory[: images * size * size * 3].reshape(images, size, size, 3)


def _read(place: Location) -> Picture:
    with open(place.file, "rb", buffering=0) as file:
        data = os.pread(file.fileno(), place.length, place.offset)
    return as_picture(data, place.height, place.width, place.raw)


def _serve(descriptor: int, data: DataSettings) -> None:
    memory = np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
    for line in sys.stdin:
        places, numbers, size = json.loads(line)
        draws = np.frombuffer(bytes.fromhex(numbers)).reshape(len(places), -1)
        preprocessing = data.preprocessing.model_copy(update={"size": size})
        images = (_read(Location(*place)) for place in places)
        try:
            crops = training_pixels(images, draws, preprocessing, data.augmentation, data.decoder)
        except FileNotFoundError:
            print(_EVICTED, end="", flush=True)
        else:
            np.stack(crops, out=_batch_in(memory, len(places), size))
            print(_DONE, end="", flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), DataSettings.model_validate_json(sys.argv[2]))
