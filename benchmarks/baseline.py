"""Runs functions of `torch_side` in a process of their own, with a rank's threads and allocator."""

import multiprocessing
import os
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

from thorflow.cluster.plan import ClusterPlan, rank_environment


def _call(function: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(f"benchmarks.torch_side:{function}")(*arguments)


class Torch(ProcessPoolExecutor):
    def __init__(self) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))

    def call(self, function: str, *arguments: Any) -> Any:
        with mock.patch.dict(os.environ, rank_environment(ClusterPlan(device="CPU", ranks=1))):
            # A cap meant for MindSpore would slow PyTorch's oneDNN down.
            os.environ.pop("ONEDNN_MAX_CPU_ISA", None)
            return self.submit(_call, function, *arguments).result()
