"""Compiles and caches the kernel library."""

import ctypes
import fcntl
import functools
import hashlib
import logging
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from thorflow.cluster.plan import usable_cores
from thorflow.errors import ThorflowError
from thorflow.storage.scratch import scratch_folder
from thorflow.storage.user_cache import cache_root, describe_unwritable

log = logging.getLogger(__name__)

SOURCES = Path(__file__).parent
FLAGS = (
    "-O2", "-std=c++17", "-ffp-contract=fast", "-fno-strict-aliasing", "-fopenmp",
    "-fPIC", "-fvisibility=hidden",
)  # fmt: skip


class UnavailableError(ThorflowError):
    """The library can't be built or loaded."""


@functools.cache
def library() -> Path | None:
    """The library's path. None, with a log line that says why, if it can't be built or loaded."""
    try:
        path = build(cache_root() / "kernels")
        _load(path)
    except UnavailableError as error:
        log.warning("Using MindSpore's slower standard operators. %s", error)
        return None
    return path


def has_bfloat16() -> bool:
    """Whether the kernels multiply bfloat16 in hardware here."""
    path = library()
    return path is not None and bool(ctypes.CDLL(str(path)).HasBfloat16())


def build(cache: Path, *extra_flags: str, cross_compiler: str | None = None) -> Path:
    program = (
        [cross_compiler] if cross_compiler else [os.environ.get("CXX", "g++"), "-march=native"]
    )
    compiler = [*program, *FLAGS, *extra_flags]
    # The predefined macros name the compiler and the processor's features, so machines that share
    # a home folder don't share a library.
    digest = hashlib.sha256(_run([*compiler, "-dM", "-E", "-x", "c++", os.devnull]).encode())
    sources = sorted(SOURCES.glob("*.cpp"))
    for source in [*sources, *sorted(SOURCES.glob("*.h"))]:
        digest.update(source.read_bytes())
    path = cache / f"kernels-{digest.hexdigest()[:16]}.so"
    try:
        if not path.exists():
            _compile(compiler, sources, path)
    except OSError as error:
        raise UnavailableError(describe_unwritable(cache, error)) from error
    return path


def _compile(compiler: list[str], sources: list[Path], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (path.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # ranks start together; one of them builds
        if path.exists():
            return
        # The compiler never writes to the cache, so that a fault of either is told as its own.
        with scratch_folder() as scratch:
            objects = {source: str(scratch / f"{source.stem}.o") for source in sources}
            commands = [[*compiler, "-c", str(file), "-o", out] for file, out in objects.items()]
            with ThreadPoolExecutor(usable_cores()) as pool:
                list(pool.map(_run, commands))
            _run([*compiler, "-shared", *objects.values(), "-ldl", "-o", str(scratch / path.name)])
            unfinished = path.with_suffix(".tmp")
            shutil.copy(scratch / path.name, unfinished)
        unfinished.replace(path)


def _load(path: Path) -> None:
    try:
        ctypes.CDLL(str(path))
    except OSError as error:
        raise UnavailableError(
            f"The tuned CPU kernels can't be loaded ({error}). Delete that file, or set "
            "XDG_CACHE_HOME to a folder from which programs may run."
        ) from error


def _run(command: list[str]) -> str:
    try:
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout
    except subprocess.CalledProcessError as error:
        lines = error.stderr.strip().splitlines() or [str(error)]
        reason = next((line for line in lines if "error" in line), lines[0])
    except OSError as error:
        reason = str(error)
    raise UnavailableError(
        f"The tuned CPU kernels need a C++17 compiler with OpenMP, such as g++ ({reason})."
    )
