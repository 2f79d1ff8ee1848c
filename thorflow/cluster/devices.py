"""Which accelerators this machine shows, without loading MindSpore."""

import ctypes
import os
from pathlib import Path

from thorflow.errors import InputError
from thorflow.settings import Device

ASCEND_VISIBLE = "ASCEND_RT_VISIBLE_DEVICES"

_DEVICE_FILES = Path("/dev")
_ACCELERATORS: dict[Device, tuple[str, str]] = {
    "Ascend": ("davinci[0-9]*", ASCEND_VISIBLE),
    "GPU": ("nvidia[0-9]*", "CUDA_VISIBLE_DEVICES"),
}
# MindSpore's GPU plug-ins link against these, and are of no use without them.
_CUDA_LIBRARIES = (
    "libcuda.so.1", "libcudart.so.11.0", "libcudnn.so.8", "libcublas.so.11", "libcusolver.so.11",
    "libcufft.so.10", "libcusparse.so.11", "libcurand.so.10",
)  # fmt: skip
# That for CUDA 11.1 needs the first, and that for 11.6 the second.
_CUDA_COMPILERS = ("libnvrtc.so.11.1", "libnvrtc.so.11.2")


def choose_device(wanted: str) -> Device:
    for device in _ACCELERATORS:
        if wanted in ("auto", device) and count_devices(device):
            return device
    if wanted in ("auto", "CPU"):
        return "CPU"
    needs = ""
    if wanted == "GPU" and (missing := missing_cuda_libraries()):
        needs = (
            f" with the CUDA 11 and cuDNN 8 that MindSpore needs (it lacks {', '.join(missing)})"
        )
    raise InputError(
        f"cluster.device is {wanted}, but this machine shows no {wanted} device{needs}. "
        "Set cluster.device to auto or CPU."
    )


def count_devices(device: Device) -> int:
    pattern, variable = _ACCELERATORS[device]
    count = len(list(_DEVICE_FILES.glob(pattern)))
    if variable in os.environ:
        visible = set(os.environ[variable].split(",")) - {"", "-1"}
        count = min(count, len(visible))
    return 0 if count and device == "GPU" and missing_cuda_libraries() else count


def missing_cuda_libraries() -> list[str]:
    missing = [name for name in _CUDA_LIBRARIES if not _loads(name)]
    return missing if any(map(_loads, _CUDA_COMPILERS)) else [*missing, _CUDA_COMPILERS[-1]]


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def chosen_device_id(device: Device) -> int | None:
    """For a single rank. `msrun` numbers several ranks' devices itself."""
    text = os.environ.get("DEVICE_ID", "").strip()
    if device == "CPU" or not text:
        return None
    count = count_devices(device)
    if not text.isdecimal() or int(text) >= count:
        raise InputError(
            f"DEVICE_ID is {text}, but the visible devices are numbered 0 to {count - 1}, "
            f"whichever {_ACCELERATORS[device][1]} names."
        )
    return int(text)
