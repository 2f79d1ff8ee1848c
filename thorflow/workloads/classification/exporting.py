"""Writes a model for another runtime, loads it again there, and compares its logits with ours."""

from pathlib import Path

import mindspore as ms
import numpy as np
import safetensors.numpy
from mindspore import Tensor, nn

from thorflow.errors import CorruptError
from thorflow.layers.standard import ExportedLayers
from thorflow.models.description import as_metadata
from thorflow.models.family import Weights, build_network, find_family
from thorflow.models.mindir import load_graph, with_affine_output, with_weights
from thorflow.models.onnx.builder import INPUT, onnx_file
from thorflow.models.onnx.graphs import onnx_graph
from thorflow.models.onnx.session import onnx_session
from thorflow.records.calibration import Calibration
from thorflow.records.model import ModelRef
from thorflow.registry.trained import stored_graph, stored_weights
from thorflow.tensors.parameters import load_weights
from thorflow.training.jobs import ExportFormat, ExportJob
from thorflow.workloads.calibration.applying import calibrated
from thorflow.workloads.classification.classifier import Classifier
from thorflow.workloads.classification.folding import fold_head, fold_own, with_calibrated_logits

TOLERANCE = 1e-3
"""Of the largest calibrated output's size, or of 1."""


def export(job: ExportJob) -> float:
    """Returns the largest difference between the two runtimes' calibrated outputs."""
    model = job.model
    size = job.model.image_input.size
    weights: Weights = stored_weights(model)
    images = np.random.default_rng(0).standard_normal((job.batch_size, 3, size, size), np.float32)
    raw = Classifier(model, 1).load(weights).logits(images[:1].transpose(0, 2, 3, 1))
    ours = calibrated(raw, model.calibration)
    tolerance = TOLERANCE * max(1, np.abs(ours).max())

    def difference(logits: np.ndarray, calibration: Calibration | None) -> float:
        theirs = calibrated(logits[:1, : len(model.classes)], calibration)
        return float(np.abs(theirs - ours).max())

    def is_calibrated(trial: Weights) -> bool:
        return difference(_run(model, trial, images[:1]), None) <= tolerance

    if family := find_family(model.model.name):
        exported, weights = fold_head(model, weights, family.head)
    elif job.format == "mindir":
        exported = with_calibrated_logits(model)
    else:
        exported, weights = fold_own(model, weights, is_calibrated)
    if job.format == "onnx":
        logits = _write_onnx(exported, weights, job.output, images)
    elif job.format == "mindir":
        logits = _write_mindir(exported if family else model, weights, job.output, images)
    else:
        logits = _run(
            exported, _write_weights(job.format, exported, weights, job.output), images[:1]
        )
    if not (off := difference(logits, exported.calibration)) <= tolerance:
        raise CorruptError(f"As {job.format}, the model's outputs are off by {off:.2g}.")
    Path(f"{job.output}.json").write_text(exported.spec().model_dump_json())
    return off


def _runnable(model: ModelRef, weights: Weights) -> nn.Cell:
    """It takes channels-first images."""
    if model.graph:
        return load_graph(with_weights(stored_graph(model), weights))
    network = build_network(model.model, len(model.classes), ExportedLayers())
    load_weights(network.get_parameters(), weights)
    return network.set_train(False)


def _run(model: ModelRef, weights: Weights, images: np.ndarray) -> np.ndarray:
    return _runnable(model, weights)(Tensor(images)).asnumpy()


def _write_onnx(model: ModelRef, weights: Weights, file: str, images: np.ndarray) -> np.ndarray:
    graph = onnx_graph(model, weights, (images.shape[2], images.shape[3]))
    Path(file).write_bytes(onnx_file(graph, weights, as_metadata(model)))
    return onnx_session(Path(file).read_bytes(), threads=1).run(None, {INPUT: images})[0]


def _write_mindir(model: ModelRef, weights: Weights, file: str, images: np.ndarray) -> np.ndarray:
    """The calibration of a user's network is joined to the end of its graph."""
    if model.graph:
        mindir = with_weights(stored_graph(model), weights)
        if calibration := model.calibration:
            spare = (model.model.outputs or len(model.classes)) - len(model.classes)
            offsets = np.pad(calibration.offsets, (0, spare))
            mindir = with_affine_output(mindir, calibration.scale, offsets)
        Path(file).write_bytes(mindir)
    else:
        ms.export(_runnable(model, weights), Tensor(images), file_name=file, file_format="MINDIR")
    return nn.GraphCell(ms.load(file)).compile_and_run(Tensor(images)).asnumpy()


def _write_weights(kind: ExportFormat, model: ModelRef, weights: Weights, file: str) -> Weights:
    """Returns them as they are read again. Those of a user's network keep their names."""
    family = find_family(model.model.name)
    named = family.for_export(weights, kind) if family else weights
    if kind == "ckpt":
        ms.save_checkpoint([{"name": n, "data": Tensor(array)} for n, array in named.items()], file)
        read = {name: each.asnumpy() for name, each in ms.load_checkpoint(file).items()}
    else:
        safetensors.numpy.save_file(dict(named), file, as_metadata(model) | {"format": "pt"})
        read = safetensors.numpy.load_file(file)
    return family.adopt(read) if family else read
