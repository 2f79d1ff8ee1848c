"""The ranks' half of the brightness workload."""

import numpy as np
from mindspore import Tensor, nn

from tests.workloads.brightness.workload import CLASSES, targets_of
from thorflow.data.images import read_image
from thorflow.data.transforms import evaluation_batch
from thorflow.parallel.collectives import world
from thorflow.records.evaluation import Evaluation
from thorflow.records.model import ModelSpec
from thorflow.registry.trained import stored_weights
from thorflow.tensors.parameters import overwrite
from thorflow.training.assemble import assemble_step
from thorflow.training.jobs import GateEvaluation
from thorflow.training.objective import Objective
from thorflow.workloads.runtime import Runtime


def network_for(model):
    inputs = 3 * model.preprocessing.size**2
    return nn.SequentialCell(nn.Flatten(), nn.Dense(inputs, 1, "zeros", "zeros"))


def estimates(model, weights, images):
    network = network_for(model)
    for parameter in network.get_parameters():
        overwrite(parameter, weights[parameter.name])
    return network(Tensor(evaluation_batch(images, model.preprocessing))).asnumpy().ravel()


class Regression(Objective):
    def __init__(self, settings, dataset):
        self._settings, self._split = settings, dataset.split("train")
        self._targets = targets_of(dataset, self._split.labels)
        self.samples = len(self._split)
        self.model = ModelSpec(
            workload="brightness",
            model=settings.model,
            classes=CLASSES,
            preprocessing=settings.data.preprocessing,
        )

    def build(self, length):
        network = network_for(self.model)
        return assemble_step(self._settings, network, nn.MSELoss(), length, tuned=False)

    def batches(self, order, steps):
        for step in steps:
            chosen = order.take(step, *world())[0]
            images = evaluation_batch(map(self._split.image, chosen), self.model.preprocessing)
            yield images, self._targets[chosen, None]


class BrightnessRuntime(Runtime):
    def objective(self, settings, dataset):
        return Regression(settings, dataset)

    def evaluator(self, job, dataset):
        split = dataset.split("val")

        def evaluate(weights):
            outputs = estimates(job.model, weights, map(split.image, range(len(split))))
            errors = np.abs(outputs - targets_of(dataset, split.labels))
            metrics = {"mae": errors.mean(), "worst": errors.max()}
            scores = Evaluation(metrics=metrics, samples=len(split), groups={})
            return GateEvaluation.of(scores, outputs)

        return evaluate

    def predict(self, job):
        values = estimates(job.model, stored_weights(job.model), map(read_image, job.inputs))
        return [{"brightness": value} for value in values.tolist()]
