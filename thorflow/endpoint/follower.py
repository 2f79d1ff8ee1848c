"""Keeps the version that an alias names loaded. Until a new one works, the old one stays."""

import logging
import threading
import time
from dataclasses import dataclass

from thorflow.endpoint.drift import Drift
from thorflow.registry.versions import ModelVersion, resolve_model, using_model
from thorflow.workloads.catalog import workload_named
from thorflow.workloads.predicting.loading import predictor_of
from thorflow.workloads.predicting.predictor import Predictor
from thorflow.workloads.predictions import Predictions

POLL_SECONDS = 3.0
_RETRY_SECONDS = 15.0
"""For a version that failed to load, as each try reads all of it."""
_SILENT_SECONDS = 15.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Served:
    """A request keeps the one that it began with."""

    identity: tuple[str, str]
    predictor: Predictor
    predictions: Predictions
    drift: Drift


class Follower:
    def __init__(self, model: str, store: str) -> None:
        self.model = model
        self._store = store
        self.served = self._load()
        self._problem: str | None = None
        self._failed: tuple[tuple[str, str], float] | None = None
        self._asking_since: float | None = None
        self._stopped = threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()

    def problem(self) -> str | None:
        """Why the version that answers may not be the alias's."""
        since = self._asking_since
        if since and time.monotonic() - since > _SILENT_SECONDS:
            return self._problem or "The store does not answer."
        return self._problem

    def stop(self) -> None:
        self._stopped.set()
        self.served.predictor.close()

    def _follow(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            problem = self._catch_up()
            if problem and problem != self._problem:
                log.warning("%s %s goes on answering.", problem, self.served.predictor.name)
            self._problem = problem

    def _catch_up(self) -> str | None:
        self._asking_since = time.monotonic()
        try:
            wanted = _identity(resolve_model(self.model, self._store))
        except Exception as error:  # Each file system has its own.
            return f"Can't read {self.model} from the store: {str(error).rstrip('.')}."
        finally:
            self._asking_since = None
        if wanted == self.served.identity:
            return None
        if self._failed and self._failed[0] == wanted and time.monotonic() < self._failed[1]:
            return self._problem
        try:
            self.served = self._load()
        except Exception as error:  # So has ONNX Runtime.
            self._failed = wanted, time.monotonic() + _RETRY_SECONDS
            return f"Can't load {wanted[0]}: {str(error).rstrip('.')}."
        log.info("%s answers from now on.", self.served.predictor.name)
        return None

    def _load(self) -> Served:
        with using_model(self.model, self._store) as version:
            version.verify()
            workload = workload_named(version.record.workload)
            predictor = predictor_of(workload.name)(version, "CPU")
            drift = Drift(version, workload)
        if (example := predictor.example()) is not None:
            predictor.predict(example)
        return Served(_identity(version), predictor, workload.predictions, drift)


def _identity(version: ModelVersion) -> tuple[str, str]:
    return str(version), version.ref.weights_sha256
