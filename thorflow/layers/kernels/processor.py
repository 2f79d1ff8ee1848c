"""What a processor has that the tuned kernels leave unused."""

import platform
from pathlib import Path


def unused_by_kernels(machine: str, cpuinfo: str) -> str | None:
    if "amx_bf16" in cpuinfo.split():
        return "Intel's AMX"
    return "ARM's bfloat16 and SVE instructions" if machine == "aarch64" else None


def warning_of_slower_kernels() -> str | None:
    unused = unused_by_kernels(platform.machine(), Path("/proc/cpuinfo").read_text())
    return unused and (
        f"The tuned kernels don't use {unused}. A library that does, such as PyTorch's oneDNN, "
        "may be faster on this processor. `python -m benchmarks --quick` compares the two."
    )
