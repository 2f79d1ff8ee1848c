"""What a rank needs of a kind of task: how to train, score and predict."""

from abc import ABC, abstractmethod

import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.errors import InputError
from thorflow.records.transfer import Search
from thorflow.settings import Settings
from thorflow.training.jobs import EvaluateJob, ExportJob, PredictJob, SearchJob
from thorflow.training.objective import Evaluator, Objective
from thorflow.training.step import TrainStep
from thorflow.workloads.predictions import Json


class Runtime(ABC):
    @abstractmethod
    def objective(self, settings: Settings, dataset: PreparedDataset) -> Objective: ...

    @abstractmethod
    def evaluator(self, job: EvaluateJob, dataset: PreparedDataset) -> Evaluator:
        """It scores any weights of the job's kind of model, and should compile only once."""

    @abstractmethod
    def predict(self, job: PredictJob) -> list[Json]:
        """One for each of the files that the workload's predictor sends."""

    def search(self, job: SearchJob, dataset: PreparedDataset) -> Search:
        """Compares pretrained networks on the training data."""
        raise InputError("This workload compares no train.candidates. Set train.start_from.")

    def dry_run(self, settings: Settings) -> None:  # noqa: B027
        """Raises what training would, as far as that shows without data."""

    def sample_step(
        self, settings: Settings, samples: int
    ) -> tuple[TrainStep, tuple[np.ndarray, ...]] | None:
        """A step and a made-up batch, for `doctor` to time. None if they depend on the data."""
        return None

    def input_seconds(self, settings: Settings, samples: int) -> float | None:
        """How long a rank takes to load that many, for `doctor`. None if only data can tell."""
        return None

    def export(self, job: ExportJob) -> float:
        """Returns how far the exported model's outputs are from ours."""
        model = job.model
        raise InputError(f"{model.model.name} is not exported. Its weights are {model.weights_url}")
