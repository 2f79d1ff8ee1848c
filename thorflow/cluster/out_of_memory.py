"""The signs by which a rank is known to have run out of memory."""

import contextlib
import errno
import math
import re
import resource
import time
from collections.abc import Iterator
from pathlib import Path

from thorflow.errors import OutOfMemoryError

_SIGNS = re.compile(
    "|".join(
        [
            r"memory (is not|isn't|not) enough",  # MindSpore's pools, on every device
            r"\ballocate (\w+ )*memory failed",  # MindSpore's operators
            r"\bmalloc (physical )?memory failed",
            r"out of memory",  # CANN, CUDA, OpenMP and our kernels
            r"std::bad_alloc",
            r"cannot allocate memory",  # The C library
            r"memory allocation (still )?failed",  # OpenBLAS
        ]
    ),
    re.IGNORECASE,
)
# Under `ulimit -v`, what first finds no room may be a thread's stack or a library.
_SIGNS_UNDER_A_LIMIT = re.compile(
    r"(^|what\(\): +|Thread creation failed: )Resource temporarily unavailable$"
    r"|can't start new thread|failed to map segment"
)
_CGROUPS = Path("/sys/fs/cgroup")
# The kill is counted at once, but a large process takes seconds to give its memory back and end.
_DYING_SECONDS = 30


def sign_in(text: str) -> str | None:
    """The last line that tells of a failed allocation. MindSpore may get past a warning."""
    is_limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
    for line in map(str.strip, reversed(text.splitlines())):
        if line.startswith("[WARNING]"):
            continue
        if _SIGNS.search(line):
            return line
        if is_limited and _SIGNS_UNDER_A_LIMIT.search(line):
            return f"{line}, under a limit on its address space (ulimit -v)."
    return None


def sign_of(error: BaseException) -> str | None:
    if isinstance(error, MemoryError):
        return str(error) or "MemoryError"
    if isinstance(error, OSError):  # Its text may be a store's, about the store's own memory.
        return str(error) if error.errno == errno.ENOMEM else None
    return sign_in(str(error))


class OomKiller:
    """Linux's kills for lack of memory. To their victims' parents they look like any SIGKILL."""

    def __init__(self) -> None:
        self._counter = next((file for file in _counters() if _kills(file) is not None), None)
        self._kills = self._count()
        self._killed_at = -math.inf

    def has_just_killed(self) -> bool:
        """Ask often: a kill is dated by the call that first sees it."""
        if (kills := self._count()) != self._kills:
            self._kills = kills
            self._killed_at = time.monotonic()
        return time.monotonic() - self._killed_at < _DYING_SECONDS

    def _count(self) -> int | None:
        return _kills(self._counter) if self._counter else None


@contextlib.contextmanager
def advising(remedy: str) -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"{error}\n{remedy}") from None


def _counters() -> Iterator[Path]:
    """The narrowest first, so that a kill in another container is not taken for ours."""
    for line in _text(Path("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if controllers == "memory":  # Version 1 of cgroups.
                yield _CGROUPS / "memory" / group / "memory.oom_control"
            elif not controllers:
                yield _CGROUPS / group / "memory.events"
    yield Path("/proc/vmstat")


def _kills(counter: Path) -> int | None:
    found = re.search(r"^oom_kill (\d+)$", _text(counter), re.MULTILINE)
    return int(found[1]) if found else None


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
