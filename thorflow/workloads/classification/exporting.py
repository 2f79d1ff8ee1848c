"""Writes a model for another runtime, loads it again there, and compares its logits with ours."""

from pathlib import Path

import mindspore as ms
import numpy as np
import safetensors.numpy
from mindspore import Tensor, nn
from scipy.special import log_softmax

from thorflow.errors import CorruptError, InputError
from thorflow.layers.standard import Layers
from thorflow.models.choice import build_network
from thorflow.models.description import as_metadata
from thorflow.models.onnx_session import onnx_session
from thorflow.models.own.graph import load_graph, with_affine_output, with_weights
from thorflow.models.resnet.names import mindspore_name, our_name
from thorflow.models.resnet.network import DESIGNS, ResNet
from thorflow.models.resnet.to_onnx import INPUT, to_onnx
from thorflow.models.weight_files import read_weights
from thorflow.records.calibration import Calibration
from thorflow.records.model import ModelRef
from thorflow.registry.trained import stored_graph, stored_weights
from thorflow.tensors.parameters import overwrite
from thorflow.training.jobs import ExportFormat, ExportJob
from thorflow.workloads.calibration.applying import calibrated
from thorflow.workloads.classification.classifier import Classifier
from thorflow.workloads.classification.folding import (
    Weights,
    fold_own,
    fold_resnet,
    with_calibrated_logits,
)

TOLERANCE = 1e-3
"""Of the largest log-probability's size, or of 1."""


def export(job: ExportJob) -> float:
    """Returns the largest difference between the two runtimes' log-probabilities."""
    model, size = job.model, job.model.preprocessing.size
    weights: Weights = stored_weights(model)
    images = np.random.default_rng(0).standard_normal((job.batch_size, 3, size, size), np.float32)
    raw = Classifier(model, 1).load(weights).logits(images[:1].transpose(0, 2, 3, 1))
    ours = _log_probabilities(raw, model.calibration)
    tolerance = TOLERANCE * max(1, np.abs(ours).max())

    def difference(logits: np.ndarray, calibration: Calibration | None) -> float:
        theirs = _log_probabilities(logits[:1, : len(model.classes)], calibration)
        return float(np.abs(theirs - ours).max())

    def is_calibrated(trial: Weights) -> bool:
        return difference(_run_graph(model, trial, images[:1]), None) <= tolerance

    if model.model.name in DESIGNS:
        exported, weights = fold_resnet(model, weights)
        logits = _WRITERS[job.format](exported, weights, job.output, images)
    elif job.format == "mindir":
        exported = with_calibrated_logits(model)
        logits = _own_mindir(model, weights, job.output, images)
    else:
        exported, weights = fold_own(model, weights, is_calibrated)
        logits = _own(job.format, exported, weights, job.output, images)
    if not (off := difference(logits, exported.calibration)) <= tolerance:
        raise CorruptError(f"As {job.format}, the model's outputs are off by {off:.2g}.")
    Path(f"{job.output}.json").write_text(exported.spec().model_dump_json())
    return off


def _log_probabilities(logits: np.ndarray, calibration: Calibration | None) -> np.ndarray:
    return log_softmax(calibrated(logits, calibration), axis=1)


def _network(model: ModelRef, weights: Weights) -> ResNet:
    network = build_network(model.model, len(model.classes), Layers())
    network.entry = nn.Identity()  # Other runtimes expect channels first.
    for parameter in network.get_parameters():
        overwrite(parameter, weights[parameter.name])
    return network.set_train(False)


def _mindir(model: ModelRef, weights: Weights, file: str, images: np.ndarray) -> np.ndarray:
    ms.export(_network(model, weights), Tensor(images), file_name=file, file_format="MINDIR")
    return nn.GraphCell(ms.load(file)).compile_and_run(Tensor(images)).asnumpy()


def _onnx(model: ModelRef, weights: Weights, file: str, images: np.ndarray) -> np.ndarray:
    graph = to_onnx(
        weights, model.preprocessing.size, as_metadata(model), model.model.batch_norm_epsilon
    )
    Path(file).write_bytes(graph.SerializeToString())
    return onnx_session(Path(file).read_bytes(), threads=1).run(None, {INPUT: images})[0]


def _ckpt(model: ModelRef, weights: Weights, file: str, images: np.ndarray) -> np.ndarray:
    entries = [{"name": mindspore_name(n), "data": Tensor(array)} for n, array in weights.items()]
    ms.save_checkpoint(entries, file)
    return _reloaded(model, file, images)


def _safetensors(model: ModelRef, weights: Weights, file: str, images: np.ndarray) -> np.ndarray:
    counters = {  # PyTorch's batch norm has these too.
        name.replace("running_mean", "num_batches_tracked"): np.array(0, np.int64)
        for name in weights
        if name.endswith("running_mean")
    }
    metadata = as_metadata(model) | {"format": "pt"}
    safetensors.numpy.save_file({**weights, **counters}, file, metadata)
    return _reloaded(model, file, images)


def _reloaded(model: ModelRef, file: str, images: np.ndarray) -> np.ndarray:
    weights = {our_name(name): array for name, array in read_weights(Path(file), file).items()}
    return _network(model, weights)(Tensor(images[:1])).asnumpy()


def _own_mindir(model: ModelRef, weights: Weights, file: str, images: np.ndarray) -> np.ndarray:
    mindir = with_weights(stored_graph(model), weights)
    if calibration := model.calibration:
        spare = (model.model.outputs or len(model.classes)) - len(model.classes)
        offsets = np.pad(calibration.offsets, (0, spare))
        mindir = with_affine_output(mindir, calibration.scale, offsets)
    Path(file).write_bytes(mindir)
    return nn.GraphCell(ms.load(file))(Tensor(images)).asnumpy()


def _own(
    kind: ExportFormat, model: ModelRef, weights: Weights, file: str, images: np.ndarray
) -> np.ndarray:
    """A network of the user's, from its graph. Its weights keep their names."""
    if kind == "onnx":
        raise InputError("Only Thorflow's ResNets are exported as ONNX. Export this as .mindir.")
    if kind == "ckpt":
        ms.save_checkpoint([{"name": n, "data": Tensor(a)} for n, a in weights.items()], file)
        reloaded = {name: each.asnumpy() for name, each in ms.load_checkpoint(file).items()}
    else:
        safetensors.numpy.save_file(dict(weights), file, as_metadata(model))
        reloaded = safetensors.numpy.load_file(file)
    return _run_graph(model, reloaded, images)


def _run_graph(model: ModelRef, weights: Weights, images: np.ndarray) -> np.ndarray:
    return load_graph(with_weights(stored_graph(model), weights))(Tensor(images)).asnumpy()


_WRITERS = {"mindir": _mindir, "onnx": _onnx, "ckpt": _ckpt, "safetensors": _safetensors}
