"""Image classification, as a rank sees it."""

import numpy as np
from mindspore import nn

from thorflow.data.dataset import PreparedDataset
from thorflow.data.samples import Samples
from thorflow.layers.standard import Layers
from thorflow.models.family import build_network
from thorflow.models.own.network import build_own_network
from thorflow.optim.schedules import RunLength
from thorflow.parallel.collectives import world
from thorflow.records.transfer import Search
from thorflow.settings import Settings
from thorflow.training.assemble import assemble_optimizer
from thorflow.training.jobs import EvaluateJob, ExportJob, PredictJob, SearchJob
from thorflow.training.loss import BinaryCrossEntropy, SmoothAbsoluteError
from thorflow.training.objective import Evaluator, Objective
from thorflow.training.step import TrainStep
from thorflow.workloads.amounts import BEND, evaluate_numbers
from thorflow.workloads.classification.dry_run import CLASSES, dry_run_loss, dry_run_network
from thorflow.workloads.classification.evaluate import ImageEvaluator, OutputEvaluator
from thorflow.workloads.classification.inputs import seconds_to_decode, sends_bytes
from thorflow.workloads.classification.labels import (
    ClassLabels,
    Labels,
    NumberLabels,
    SeveralLabels,
)
from thorflow.workloads.classification.networks import mixes
from thorflow.workloads.classification.predict import predict_images
from thorflow.workloads.classification.search import search
from thorflow.workloads.classification.several import evaluate_several
from thorflow.workloads.classification.training import Images, build_step
from thorflow.workloads.predictions import Json
from thorflow.workloads.runtime import Runtime

_ANY_LENGTH = RunLength(1000, 1000)


class ClassificationRuntime(Runtime):
    def loss(self) -> nn.Cell | None:
        """Without one, the settings say which."""
        return None

    def labels(self, settings: Settings, samples: Samples) -> Labels:
        return ClassLabels(settings, samples)

    def objective(self, settings: Settings, dataset: PreparedDataset) -> Objective:
        labels = self.labels(settings, dataset.samples("train"))
        return Images(settings, dataset, labels, self.loss())

    def search(self, job: SearchJob, dataset: PreparedDataset) -> Search:
        return search(job, dataset, self.labels(job.entrants[0].settings, dataset.samples("train")))

    def evaluator(self, job: EvaluateJob, dataset: PreparedDataset) -> Evaluator:
        return ImageEvaluator(job, dataset)

    def predict(self, job: PredictJob) -> list[Json]:
        return predict_images(job)

    def dry_run(self, settings: Settings) -> None:
        if settings.model.is_own:
            dry_run_network(settings)
            network = build_own_network(settings.model, settings.model.outputs or CLASSES)
        else:
            # The names of its parameters depend on neither the classes nor the kind of layers.
            network = build_network(
                settings.model.model_copy(update={"outputs": None}), 2, Layers()
            )
            network.freeze(settings.train.frozen_stages)
        if settings.train.loss:
            dry_run_loss(settings, settings.train.loss)
        assemble_optimizer(settings, network, _ANY_LENGTH, tuned=False)

    def sample_step(
        self, settings: Settings, samples: int
    ) -> tuple[TrainStep, tuple[np.ndarray, ...]]:
        size = settings.data.preprocessing.size
        random = np.random.default_rng(world()[0])
        images: np.ndarray = random.standard_normal((samples, size, size, 3), np.float32)
        if sends_bytes(settings):
            images = random.integers(0, 256, images.shape, np.uint8)
        labels = random.integers(0, 2, samples, np.int32)
        if mixes(settings):
            labels = np.eye(settings.model.outputs or 2, dtype=np.float32)[labels]
        return build_step(settings, 2, _ANY_LENGTH), (images, labels)

    def input_seconds(self, settings: Settings, samples: int) -> float:
        return seconds_to_decode(settings, samples)

    def export(self, job: ExportJob) -> float:
        from thorflow.workloads.classification.exporting import export  # Few jobs need it.

        return export(job)


class MultiLabelRuntime(ClassificationRuntime):
    def loss(self) -> nn.Cell:
        return BinaryCrossEntropy()

    def labels(self, settings: Settings, samples: Samples) -> Labels:
        return SeveralLabels(samples)

    def evaluator(self, job: EvaluateJob, dataset: PreparedDataset) -> Evaluator:
        return OutputEvaluator(job, dataset, evaluate_several)


class RegressionRuntime(ClassificationRuntime):
    def loss(self) -> nn.Cell:
        return SmoothAbsoluteError(BEND)

    def labels(self, settings: Settings, samples: Samples) -> Labels:
        return NumberLabels(samples)

    def evaluator(self, job: EvaluateJob, dataset: PreparedDataset) -> Evaluator:
        return OutputEvaluator(job, dataset, evaluate_numbers)
