"""Temporary folders that do not pile up when their processes are killed.

The owner holds a lock on a file in its folder. The system drops that lock however the process ends,
so unlike a process id it means the same after a reboot and in another container.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "thorflow-scratch-"
_LOCK = "lock"
_CONTENTS = "contents"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder, removed afterwards. Those of dead processes are removed first."""
    remove_dead_scratch()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        # The file gets its name once it is locked, or another process could take it for dead.
        unnamed = folder / f"{_LOCK}.new"
        with unnamed.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            unnamed.rename(folder / _LOCK)
            (folder / _CONTENTS).mkdir()
            yield folder / _CONTENTS
    finally:
        _remove(folder)


def dead_scratch() -> list[Path]:
    """This user's scratch folders whose processes have ended."""
    return sorted(filter(_is_dead, Path(tempfile.gettempdir()).glob(f"{_PREFIX}*")))


def remove_dead_scratch() -> None:
    for folder in dead_scratch():
        _remove(folder)


def _is_dead(folder: Path) -> bool:
    try:
        if folder.is_symlink() or folder.stat().st_uid != os.getuid():
            return False
        with (folder / _LOCK).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:  # It is locked, only just made, or already gone.
        return False
    return True


def _remove(folder: Path) -> None:
    # The lock goes last, so that the next process finishes a removal that was cut short.
    shutil.rmtree(folder / _CONTENTS, ignore_errors=True)
    if not os.path.exists(folder / _CONTENTS):
        shutil.rmtree(folder, ignore_errors=True)
