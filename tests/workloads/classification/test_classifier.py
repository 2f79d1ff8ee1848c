import tracemalloc

import numpy as np
import pytest

from thorflow.records.model import ModelRef
from thorflow.settings import Execution, ModelSettings, Preprocessing
from thorflow.workloads.calibration.fitting import Calibrations
from thorflow.workloads.class_evaluation import read_logits
from thorflow.workloads.classification.classifier import Classifier


@pytest.mark.usefixtures("mindspore_here")
def test_scoring_many_classes_takes_little_memory():
    model = ModelRef(
        weights_url="",
        weights_sha256="",
        model=ModelSettings(name="resnet20"),
        classes=tuple(map(str, range(20_000))),
        preprocessing=Preprocessing(size=8),
    )
    classifier = Classifier(model, images=100_000, execution=Execution(mode="pynative"))
    images = np.zeros((classifier.batch_size, 8, 8, 3), np.float32)
    tracemalloc.start()
    try:
        truth = np.zeros(len(images), int)
        readings = read_logits(classifier.logits(images), truth, truth, Calibrations(None))
        assert readings.label.shape == (len(images),)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 250e6  # 4,096 rows of float64 alone would take 655 MB.
