"""The cores' peak rate, and a training step's arithmetic to set against it."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

from thorflow.layers.kernels.build import FLAGS

# Of plain convolutions, for one image. Winograd's method does fewer.
_MULTIPLY_ADDS = {"resnet20": 40.8e6, "resnet50": 4.09e9}


def flops_of_an_image(network: str) -> float:
    """The backward pass costs twice the forward one."""
    return 3 * 2 * _MULTIPLY_ADDS[network]


def peak_flops(precision: str) -> float:
    return _library().PeakFlops(precision == "bfloat16")


@functools.cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_suffix(".cpp")
        subprocess.run(["g++", *FLAGS, "-shared", source, "-o", f"{folder}/peak.so"], check=True)
        library = ctypes.CDLL(f"{folder}/peak.so")
    library.PeakFlops.restype = ctypes.c_double
    return library
