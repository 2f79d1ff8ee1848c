"""Compiles and caches the kernel library."""

import ctypes
import fcntl
import functools
import hashlib
import logging
import os
import subprocess
from pathlib import Path

from platformdirs import user_cache_path

log = logging.getLogger(__name__)

SOURCES = Path(__file__).parent
FLAGS = ("-O3", "-std=c++17", "-march=native", "-ffp-contract=fast", "-fopenmp", "-fPIC")


@functools.cache
def library() -> Path | None:
    """The library's path. None, with a log line that says why, if it can't be built or loaded."""
    try:
        path = build(user_cache_path("thorflow") / "kernels")
        ctypes.CDLL(str(path))
    except subprocess.CalledProcessError as error:
        lines = error.stderr.strip().splitlines() or [str(error)]
        reason = next((line for line in lines if "error" in line), lines[0])
    except OSError as error:
        reason = str(error)
    else:
        return path
    log.warning(
        "Using MindSpore's slower standard operators: the tuned CPU kernels need a C++17 "
        "compiler with OpenMP, such as g++ (%s)",
        reason,
    )
    return None


def has_bfloat16() -> bool:
    """Whether the kernels multiply bfloat16 in hardware here."""
    path = library()
    return path is not None and bool(ctypes.CDLL(str(path)).HasBfloat16())


def build(cache: Path, *extra_flags: str) -> Path:
    compiler = [os.environ.get("CXX", "g++"), *FLAGS, *extra_flags]
    # The predefined macros name the compiler and the processor's features, so machines that share
    # a home folder don't share a library.
    digest = hashlib.sha256(_run([*compiler, "-dM", "-E", "-x", "c++", os.devnull]).encode())
    sources = sorted(SOURCES.glob("*.cpp"))
    for source in [*sources, *sorted(SOURCES.glob("*.h"))]:
        digest.update(source.read_bytes())
    path = cache / f"kernels-{digest.hexdigest()[:16]}.so"
    if path.exists():
        return path
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # ranks start together; one of them builds
        if not path.exists():
            unfinished = path.with_suffix(".tmp")
            _run([*compiler, "-shared", *map(str, sources), "-o", str(unfinished)])
            unfinished.replace(path)
    return path


def _run(command: list[str]) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
