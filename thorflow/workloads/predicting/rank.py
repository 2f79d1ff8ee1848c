"""A MindSpore process that stays to predict one batch after another."""

import contextlib
import contextvars
import threading
import uuid
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from thorflow.cluster.calls import keep_ranks
from thorflow.cluster.plan import plan_cluster
from thorflow.errors import StoppedError
from thorflow.records.model import ModelRef
from thorflow.registry.trained import stored_graph
from thorflow.settings import ClusterSettings, Device
from thorflow.storage.bundle import read_verified
from thorflow.storage.scratch import scratch_folder
from thorflow.training.jobs import PredictJob
from thorflow.workloads import jobs
from thorflow.workloads.predictions import Json


class KeptRank:
    """It starts at the first call, and anew after a failure. Any thread may call it."""

    def __init__(self, model: ModelRef, device: Device) -> None:
        self._plan = plan_cluster(ClusterSettings(device=device, ranks=1))
        self._closed = threading.Event()
        self._busy = threading.Lock()
        self._check_open = partial(_check_open, self._closed)
        # A rank dies with the thread that started it, and a caller's thread may be short-lived.
        self._thread = ThreadPoolExecutor(1)
        self._context = contextvars.Context()
        with contextlib.ExitStack() as cleanup:
            self._scratch = cleanup.enter_context(scratch_folder())
            self._model = _copied(model, self._scratch)
            self._context.run(cleanup.enter_context, keep_ranks(self._check_open))
            # Also when nobody closes it: in its context, once it is garbage or the program ends.
            self._end = weakref.finalize(self, self._context.run, cleanup.pop_all().close)

    def predict(self, files: Sequence[str]) -> list[Json]:
        """What the workload's `Runtime.predict` gives for them."""
        self._check_open()
        job = PredictJob(model=self._model, inputs=tuple(files))
        return self._thread.submit(self._predict, job).result()

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """For a runtime that predicts with `answer_arrays`."""
        self._check_open()
        file = self._scratch / f"{uuid.uuid4().hex}.npy"
        try:
            np.save(file, inputs)
            self.predict([str(file)])
            return np.load(file)
        finally:
            file.unlink(missing_ok=True)

    def close(self) -> None:
        self._closed.set()
        with self._busy:
            self._end()
        self._thread.shutdown()

    def _predict(self, job: PredictJob) -> list[Json]:
        with self._busy:
            self._check_open()
            return self._context.run(jobs.predict, self._plan, job)


def answer_arrays(job: PredictJob, network: Callable[[np.ndarray], np.ndarray]) -> list[Json]:
    """The rank's half of `KeptRank.outputs`. A batch's file is overwritten with its outputs."""
    for file in job.inputs:
        np.save(file, network(np.load(file)))
    return [{"outputs": file} for file in job.inputs]


def _check_open(closed: threading.Event) -> None:
    if closed.is_set():
        raise StoppedError("The model is closed. Load it again.")


def _copied(model: ModelRef, folder: Path) -> ModelRef:
    """The version may be pruned before the rank reads it."""
    weights = folder / "weights.safetensors"
    graph = model.graph
    weights.write_bytes(read_verified(model.weights_url, model.weights_sha256))
    if graph:
        graph = graph.model_copy(update={"url": str(folder / "graph.mindir")})
        Path(graph.url).write_bytes(stored_graph(model))
    return model.with_weights(str(weights), model.weights_sha256, graph)
