"""Runs an ONNX graph on this machine's CPU."""

import os
from typing import Any

from thorflow.models.family import Weights


def onnx_runtime() -> Any:
    # Its official builds report to their maker, unless this is set before the import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def onnx_session(graph: bytes, threads: int, weights: Weights | None = None) -> Any:
    """`weights` are those that the graph only outlines."""
    onnxruntime = onnx_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that went on spinning after a batch would slow the decoding of the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if weights:
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(each) for each in weights.values()]
        options.add_external_initializers(list(weights), values)
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
