"""An exported classifier in int8, calibrated on training images and scored on validation ones."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from thorflow.cluster.plan import usable_cores
from thorflow.data.dataset import PreparedDataset, Split, is_whole
from thorflow.data.transforms import evaluation_batch
from thorflow.errors import InputError
from thorflow.models.onnx.builder import INPUT
from thorflow.models.onnx.session import onnx_runtime, onnx_session
from thorflow.records.model import ModelSpec
from thorflow.records.results import Quantization
from thorflow.registry.gate.ancestry import seen_by
from thorflow.registry.gate.measure import Answers
from thorflow.registry.versions import ModelVersion
from thorflow.settings.stored import values_by_key
from thorflow.training.jobs import LEFT_OUT
from thorflow.workloads.selection import select

if TYPE_CHECKING:
    from thorflow.workloads.classification.workload import Classification

_TO_CALIBRATE = 128
_MOST_SCORED = 5000
_BATCH = 4
_ONLY_ERRORS = 3


def quantize(
    workload: "Classification", version: ModelVersion, exported: ModelSpec, file: Path
) -> Quantization:
    record = version.record
    store = version.bundle.folder.store
    if not (record.dataset and is_whole(store, record.dataset.fingerprint)):
        raise InputError(
            f"int8 is calibrated on the data that {version} was trained on, and the store lacks "
            "that: the model was imported, or its dataset was pruned."
        )
    dataset = PreparedDataset(store, record.dataset.fingerprint)
    samples = dataset.samples("val")
    unseen = np.flatnonzero(
        select(samples, seen_by(version, workload.read_samples)).folds() != LEFT_OUT
    )
    at = np.sort(np.random.default_rng(0).permutation(unseen)[:_MOST_SCORED])
    measure = workload.measure_by(values_by_key(record.settings or {})["promotion.metric"])
    if not measure.can_score(samples[at]):
        raise InputError(f"{version} has no validation images to show what int8 costs.")

    before = file.read_bytes()
    train = dataset.split("train")
    _to_int8(file, _batches(train, np.arange(min(len(train), _TO_CALIBRATE)), exported))
    files = before, file.read_bytes()
    sessions = [onnx_session(each, usable_cores()) for each in files]
    logits: tuple[list[np.ndarray], ...] = [], []
    seconds = np.zeros(2)
    for inputs in _batches(dataset.split("val"), at, exported):
        for side, session in enumerate(sessions):
            began = time.perf_counter()
            logits[side].append(session.run(None, inputs)[0][:, : len(exported.classes)])
            seconds[side] += time.perf_counter() - began
    outputs = [workload.outputs_of(np.concatenate(each), exported) for each in logits]
    return Quantization(
        metric=measure.metric.name,
        samples=len(at),
        scores=[measure.score(Answers(exported, samples[at], each)).value for each in outputs],
        images_per_second=(len(at) / seconds).tolist(),
        bytes=list(map(len, files)),
    )


def _batches(split: Split, at: np.ndarray, model: ModelSpec) -> Iterator[dict[str, np.ndarray]]:
    for start in range(0, len(at), _BATCH):
        images = map(split.image, at[start : start + _BATCH].tolist())
        yield {INPUT: evaluation_batch(images, model.image_input).transpose(0, 3, 1, 2).copy()}


class _Calibration:
    def __init__(self, batches: Iterator[dict[str, np.ndarray]]) -> None:
        self._batches = batches

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)


def _to_int8(file: Path, batches: Iterator[dict[str, np.ndarray]]) -> None:
    onnx_runtime().set_default_logger_severity(_ONLY_ERRORS)
    from onnxruntime import quantization

    metadata = {each.key: each.value for each in onnx.load(file).metadata_props}
    folded = file.with_name("folded.onnx")
    quantization.quant_pre_process(file, folded, skip_symbolic_shape=True)
    graph = onnx.load(folded).graph
    options: dict[str, Any] = {"op_types_to_quantize": ["Conv", "Gemm", "Add", "MaxPool", "Relu"]}
    if any(node.op_type == "LayerNormalization" for node in graph.node):
        # Their shortcuts have a few huge channels, beside which the others would round to 0.
        products = ["MatMul", "Gemm"]
        only_inputs = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": products}
        options = {"op_types_to_quantize": products, "extra_options": only_inputs}
    quantization.quantize_static(
        folded,
        file,
        _Calibration(batches),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        # Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights would overflow.
        reduce_range=True,
        **options,
    )
    model = onnx.load(file)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, file)
