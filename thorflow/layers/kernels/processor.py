"""What suits this processor, and what it has that the tuned kernels leave unused."""

import platform
from pathlib import Path

from thorflow.layers.kernels.build import has_bfloat16


def prefers_bfloat16() -> bool:
    """Processors with AMX multiply vectors of bfloat16 at half the rate of float32."""
    return has_bfloat16() and not _has_amx(_cpuinfo())


def unused_by_kernels(machine: str, cpuinfo: str) -> str | None:
    if _has_amx(cpuinfo):
        return "Intel's AMX"
    return "ARM's bfloat16 and SVE instructions" if machine == "aarch64" else None


def warning_of_slower_kernels() -> str | None:
    unused = unused_by_kernels(platform.machine(), _cpuinfo())
    return unused and (
        f"The tuned kernels don't use {unused}. A library that does, such as PyTorch's oneDNN, "
        "may be faster on this processor. `python -m benchmarks --quick` compares the two."
    )


def _has_amx(cpuinfo: str) -> bool:
    return "amx_bf16" in cpuinfo.split()


def _cpuinfo() -> str:
    return Path("/proc/cpuinfo").read_text()
