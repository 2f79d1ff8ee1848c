"""Runs an ONNX graph on this machine's CPU."""

import os
from typing import Any


def onnx_session(graph: bytes, threads: int) -> Any:
    # Its official builds report to their maker, unless this is set before the import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that went on spinning after a batch would slow the decoding of the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
