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
_CUDA_LIBRARIES = ("libcudart.so.11.0", "libcudnn.so.8")


def choose_device(wanted: str) -> Device:
    for device in _ACCELERATORS:
        if wanted in ("auto", device) and count_devices(device):
            return device
    if wanted in ("auto", "CPU"):
        return "CPU"
    needs = " with the CUDA 11 and cuDNN 8 that MindSpore needs" if wanted == "GPU" else ""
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
    if count and device == "GPU":
        try:
            for library in _CUDA_LIBRARIES:
                ctypes.CDLL(library)
        except OSError:
            return 0
    return count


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
