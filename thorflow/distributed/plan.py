"""Chooses the device and the number of ranks, and their environment, without MindSpore."""

import ctypes
import math
import os
import socket
from pathlib import Path

from thorflow.errors import InputError
from thorflow.settings import ClusterSettings, Device, Precision, Section

STANDARD_OPERATORS_VARIABLE = "THORFLOW_STANDARD_OPERATORS"
GRAPHS_VARIABLE = "THORFLOW_GRAPHS"

_DEVICE_FILES = Path("/dev")
_ACCELERATORS: dict[Device, tuple[str, str]] = {
    "Ascend": ("davinci[0-9]*", "ASCEND_RT_VISIBLE_DEVICES"),
    "GPU": ("nvidia[0-9]*", "CUDA_VISIBLE_DEVICES"),
}
# MindSpore's GPU plug-ins link against these, and are of no use without them.
_CUDA_LIBRARIES = ("libcudart.so.11.0", "libcudnn.so.8")
# More ranks than cores is slow, but lets a small machine try a distributed run.
_CPU_RANKS_ON_ANY_MACHINE = 8


class ClusterPlan(Section):
    device: Device
    ranks: int
    standard_operators: bool = False
    """Whether a CPU's cores are for MindSpore's operators even where the tuned kernels exist."""
    hang_seconds: float = ClusterSettings().hang_seconds
    start_seconds: float = ClusterSettings().start_seconds


def plan_cluster(
    settings: ClusterSettings, batch_size: int | None = None, precision: Precision = "auto"
) -> ClusterPlan:
    device = _choose_device(settings.device)
    if device == "CPU":
        most = max(usable_cores(), _CPU_RANKS_ON_ANY_MACHINE)
        default = 1
    else:
        most = _count_devices(device)
        default = max(count for count in range(1, most + 1) if (batch_size or 0) % count == 0)
    ranks = settings.ranks or default
    if ranks > most:
        raise InputError(f"cluster.ranks is {ranks}, but this machine can run {most} on {device}.")
    if batch_size and batch_size % ranks:
        raise InputError(f"cluster.ranks ({ranks}) must divide train.batch_size ({batch_size}).")
    standard = settings.kernels == "standard" or precision == "float16"
    limits = settings.model_dump(include={"hang_seconds", "start_seconds"})
    return ClusterPlan(device=device, ranks=ranks, standard_operators=standard, **limits)


def rank_environment(plan: ClusterPlan, *, verbose: bool = False) -> dict[str, str]:
    """What each rank's environment gains."""
    # Compiling a graph is mostly small allocations; these settings take a fifth off its time.
    malloc = "glibc.malloc.tcache_count=4000:glibc.malloc.mxfast=0:glibc.malloc.hugetlb=1"
    environment = {
        "GLOG_v": "2" if verbose else "3",
        "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", malloc),
    }
    if plan.device == "CPU":
        environment |= {
            "OMP_NUM_THREADS": str(max(1, usable_cores() // plan.ranks)),
            "OPENBLAS_NUM_THREADS": "1",
            STANDARD_OPERATORS_VARIABLE: str(int(plan.standard_operators)),
        }
    return environment


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return cores or 1
    return min(cores or 1, math.ceil(quota / period))


def free_port() -> int:
    """Chosen anew at each launch, so that a retry gets past a port that was taken."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _choose_device(wanted: str) -> Device:
    for device in _ACCELERATORS:
        if wanted in ("auto", device) and _count_devices(device):
            return device
    if wanted in ("auto", "CPU"):
        return "CPU"
    needs = " with the CUDA 11 and cuDNN 8 that MindSpore needs" if wanted == "GPU" else ""
    raise InputError(
        f"cluster.device is {wanted}, but this machine shows no {wanted} device{needs}. "
        "Set cluster.device to auto or CPU."
    )


def _count_devices(device: Device) -> int:
    pattern, variable = _ACCELERATORS[device]
    count = len(list(_DEVICE_FILES.glob(pattern)))
    if variable in os.environ:
        visible = set(os.environ[variable].split(",")) - {"", "-1"}
        count = min(count, len(visible))
    if count and device == "GPU":
        try:
            for library in _CUDA_LIBRARIES:
                ctypes.CDLL(library)
        except OSError:
            return 0
    return count
