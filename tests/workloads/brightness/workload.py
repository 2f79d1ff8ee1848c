"""A workload that Thorflow knows nothing of: a number for each image, where lower error is better.

The source has a folder for each value, such as train/0.25/.
"""

import numpy as np

from thorflow.data.samples import Samples
from thorflow.records.metric import Metric
from thorflow.registry.gate.measure import Measure
from thorflow.registry.gate.scores import mean
from thorflow.workloads.report_parts import Table
from thorflow.workloads.workload import Workload

MAE = Metric("mae", "Mean absolute error", higher_is_better=False)
CLASSES = ("all",)


def targets_of(dataset, labels):
    return np.float32(dataset.classes)[labels]


class AbsoluteError(Measure):
    metric = MAE

    def score(self, answers):
        return mean(np.abs(answers.outputs - answers.samples.targets))

    def guessing(self, answers):
        targets = answers.samples.targets
        return float(np.abs(targets - np.median(targets)).mean())


class Brightness(Workload):
    name = "brightness"
    runtime = "tests.workloads.brightness.runtime:BrightnessRuntime"
    metrics = (MAE, Metric("worst", "Largest error", higher_is_better=False))
    measure = AbsoluteError()

    def samples(self, dataset, split):
        images = dataset.samples(split)
        targets = targets_of(dataset, images.labels)
        return Samples(images.ids, np.zeros(len(images), np.int32), CLASSES, targets)

    def describe_evaluation(self, scores):
        row = ("In grey levels", f"{255 * scores.metrics['mae']:.1f}")
        return [Table("The error", ("Unit", "Value"), [row])]
