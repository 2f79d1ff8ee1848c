"""The half of `graphs.onnx_graph` that needs MindSpore."""

from pathlib import Path
from typing import Any

import numpy as np
from mindspore import Tensor
from onnx import GraphProto

from thorflow.layers.standard import ExportedLayers
from thorflow.models.family import Weights, build_network
from thorflow.models.faster_rcnn.network import FasterRcnn
from thorflow.models.mindir import inference_graph, load_graph, with_weights
from thorflow.models.onnx.builder import INPUT, onnx_file
from thorflow.models.onnx.conversion import convert
from thorflow.models.onnx.graphs import NotExportable, TraceJob
from thorflow.models.onnx.session import onnx_session
from thorflow.registry.trained import stored_graph, stored_weights


def trace_json(given: dict[str, Any]) -> str:
    """Writes the graph, or returns why there is none."""
    job = TraceJob.model_validate(given)
    model = job.model
    layers = ExportedLayers()
    layers.epsilon = model.model.batch_norm_epsilon
    if model.graph:
        mindir = stored_graph(model)
    elif job.detector:
        detector = FasterRcnn(model.model.name, job.detector, len(model.classes), layers)
        mindir = inference_graph(detector, *job.size, batch=1)
    else:
        mindir = inference_graph(build_network(model.model, len(model.classes), layers), *job.size)
    try:
        graph = convert(mindir)
        if model.graph:
            _compare(graph, mindir, stored_weights(model), job.size)
    except NotExportable as error:
        return str(error)
    Path(job.output).write_bytes(graph.SerializeToString())
    return ""


def _compare(graph: GraphProto, mindir: bytes, weights: Weights, size: tuple[int, int]) -> None:
    """A user's network may use an operator in a way that its rule does not foresee."""
    images = np.random.default_rng(0).standard_normal((2, 3, *size), np.float32)
    expected = load_graph(with_weights(mindir, weights))(Tensor(images)).asnumpy()
    try:
        (logits,) = onnx_session(onnx_file(graph, weights, {}), 1).run(None, {INPUT: images})
        np.testing.assert_allclose(
            logits, expected, rtol=0, atol=1e-4 * max(1, np.abs(expected).max())
        )
    except Exception as error:  # ONNX Runtime has many.
        raise NotExportable(
            "As ONNX, the network computes something else. Export it as .mindir."
        ) from error
