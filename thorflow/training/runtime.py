"""How MindSpore runs: graphs or not, and the settings without which it is slow on CPU."""

import os
from collections.abc import Callable
from typing import Any

import mindspore as ms

from thorflow.layers.kernels import operators
from thorflow.settings import Execution


def compiled(function: Callable[..., Any], execution: Execution) -> Callable[..., Any]:
    if execution.mode == "pynative":
        return function
    return ms.jit(function, jit_level=execution.jit_level)


def prefer_fast_cpu_paths() -> None:
    """MindSpore reads these when it first runs a graph. A value that is already set stays."""
    if ms.get_current_device().device_target != "CPU":
        return
    # With AVX-512, MindSpore's convolution falls to a reference kernel, 50 times slower.
    os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")
    # Otherwise the calling thread spins on a whole core for as long as a graph runs.
    os.environ.setdefault("MS_DEV_RUNTIME_CONF", "graph_pipeline:false")


def divide_cpu_threads(threads: int, standard_operators: bool) -> None:
    """Gives the cores to the tuned kernels or to MindSpore's operators, once in a process.

    Both kinds of thread spin while they wait for work, so they can't share a core.
    """
    tuned = not standard_operators and operators.available()
    ms.device_context.cpu.op_tuning.threads_num(1 if tuned else threads)
    ms.runtime.dispatch_threads_num(1)
