"""What suits this processor. It goes by features and not by timing, so that a run repeats."""

import ctypes
import enum
import functools
import importlib.util
import logging
import platform
import shutil
import uuid
from pathlib import Path
from typing import NamedTuple

from thorflow.layers.kernels.build import UnavailableError, has_bfloat16, library

log = logging.getLogger(__name__)


class Kind(enum.IntFlag):
    """Of convolution, as in onednn.cpp. A linear layer is a pointwise one."""

    NONE = 0
    POINTWISE = 1
    THREE_BY_THREE = 2
    OTHER = 4
    ALL = 7


class ForOneDnn(NamedTuple):
    """The layers that oneDNN computes in each precision. Our kernels compute the others."""

    float32: Kind = Kind.NONE
    bfloat16: Kind = Kind.NONE


def layers_for_onednn(features: set[str]) -> ForOneDnn:
    """`python -m benchmarks.back_ends` times both on each kind."""
    return ForOneDnn(bfloat16=Kind.ALL) if "amx_bf16" in features else ForOneDnn()


@functools.cache
def choose_back_ends() -> ForOneDnn:
    """Tells the kernels, once in a process, and returns what holds."""
    wanted = layers_for_onednn(_features())
    path = library()
    if path is None or not any(wanted):
        return ForOneDnn()
    try:
        use_onednn(path, wanted)
    except UnavailableError as error:
        log.warning("Using slower kernels, which leave AMX unused. %s", error)
        return ForOneDnn()
    return wanted


def use_onednn(kernels: Path, layers: ForOneDnn) -> None:
    """It loads a copy of MindSpore's oneDNN, since MindSpore's own is held to AVX2."""
    use = ctypes.CDLL(str(kernels)).UseOneDnn
    use.restype = ctypes.c_char_p
    try:
        reason = use(bytes(_copy_of(_shipped_onednn(), kernels.parent)), *map(int, layers))
    except OSError as error:
        raise UnavailableError(f"MindSpore's oneDNN can't be copied ({error}).") from error
    if reason:
        raise UnavailableError(f"MindSpore's oneDNN can't be used ({reason.decode()}).")


def prefers_bfloat16() -> bool:
    """Without oneDNN, a processor with AMX multiplies bfloat16 at half the rate of float32."""
    return bool(choose_back_ends().bfloat16) if "amx_bf16" in _features() else has_bfloat16()


def warning_of_slower_kernels() -> str | None:
    if platform.machine() != "aarch64":
        return None
    return (
        "The tuned kernels don't use ARM's bfloat16 and SVE instructions, so PyTorch may be faster "
        "on this processor. `python -m benchmarks --quick` compares the two."
    )


def _shipped_onednn() -> Path:
    spec = importlib.util.find_spec("mindspore")
    assert spec and spec.origin
    return Path(spec.origin).parent / "lib/libdnnl.so.3"


def _copy_of(original: Path, folder: Path) -> Path:
    copy = folder / f"onednn-{original.stat().st_size}.so"
    if not copy.exists():
        unfinished = copy.with_suffix(f".{uuid.uuid4().hex}")  # Ranks start together.
        shutil.copy(original, unfinished)
        unfinished.replace(copy)
    return copy


def _features() -> set[str]:
    return set(Path("/proc/cpuinfo").read_text().split())
