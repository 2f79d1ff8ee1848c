"""Detection, as a rank sees it."""

import functools
import json
from pathlib import Path

import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.errors import CorruptError, InputError
from thorflow.layers.standard import Layers
from thorflow.models.faster_rcnn.design import STRIDES, DetectorShape
from thorflow.models.faster_rcnn.network import FasterRcnn
from thorflow.models.faster_rcnn.to_onnx import REGIONS, detector_file
from thorflow.models.onnx.builder import INPUT
from thorflow.models.onnx.session import onnx_session
from thorflow.optim.groups import route, weight_options
from thorflow.records.model import ModelRef
from thorflow.registry.trained import stored_weights
from thorflow.settings import Settings
from thorflow.training.jobs import EvaluateJob, ExportJob, PredictJob
from thorflow.training.objective import Evaluator, Objective
from thorflow.workloads.detection.evaluate import box_evaluator
from thorflow.workloads.detection.networks import Detector
from thorflow.workloads.detection.training import Boxes
from thorflow.workloads.predicting.rank import answer_arrays
from thorflow.workloads.predictions import Json
from thorflow.workloads.runtime import Runtime

TOLERANCE = 1e-3
"""For scores, and for corners as shares of the canvas."""
_AGREEING_PERCENT = 90
"""Rounding may decide between two nearly equal proposals, so not all regions need agree."""


class DetectionRuntime(Runtime):
    def objective(self, settings: Settings, dataset: PreparedDataset) -> Objective:
        return Boxes(settings, dataset)

    def evaluator(self, job: EvaluateJob, dataset: PreparedDataset) -> Evaluator:
        return box_evaluator(job, dataset)

    def predict(self, job: PredictJob) -> list[Json]:
        return answer_arrays(job, _loaded(job.model.model_dump_json()).detect)

    def dry_run(self, settings: Settings) -> None:
        """The parameters' names depend on no dimension."""
        sizes = {"height": 64, "width": 64, "anchor_sizes": STRIDES, "anchor_ratios": (1,)}
        design = DetectorShape(**settings.model.detector.model_dump() | sizes)
        network = FasterRcnn(settings.model.name, design, 1, Layers(), settings.train.frozen_stages)
        chosen = settings.optimizer
        route(network, chosen)
        weight_options(network, chosen.weight_decay, chosen.no_decay, chosen.rate_factors)

    def export(self, job: ExportJob) -> float:
        model = job.model
        design = DetectorShape(**job.model.signature)
        if job.format != "onnx" or job.batch_size != 1:
            raise InputError("A detector is exported only as .onnx, for one image at a time.")
        weights = stored_weights(model)
        described = model.model_dump(include={"classes", "preprocessing", "signature"})
        metadata = {name: json.dumps(value) for name, value in described.items()}
        Path(job.output).write_bytes(detector_file(model, weights, metadata))
        canvas = np.random.default_rng(0).standard_normal(
            (design.height, design.width, 3), np.float32
        )
        session = onnx_session(Path(job.output).read_bytes(), threads=1)
        (theirs,) = session.run([REGIONS], {INPUT: canvas.transpose(2, 0, 1)[None]})
        ours = Detector(model).load(weights).regions(canvas)
        units = np.array([max(canvas.shape)] * 4 + [1] * len(model.classes))
        nearest = [np.abs((ours - region) / units).max(1).min() for region in theirs]
        difference = float(np.percentile(nearest, _AGREEING_PERCENT))
        if not difference <= TOLERANCE:
            raise CorruptError(f"As onnx, the model's outputs are off by {difference:.2g}.")
        return difference


@functools.cache
def _loaded(model_json: str) -> Detector:
    model = ModelRef.model_validate_json(model_json)
    return Detector(model).load(stored_weights(model))
