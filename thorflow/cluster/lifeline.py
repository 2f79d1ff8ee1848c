"""Ties a process's life to its parent's, so that even SIGKILL leaves no rank behind."""

import ctypes
import os
import signal
import sys
import threading
import time

PARENT_VARIABLE = "THORFLOW_PARENT_PID"
_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    parent = int(os.environ[PARENT_VARIABLE])
    os.environ[PARENT_VARIABLE] = str(os.getpid())
    if sys.platform == "linux":
        # The kernel's signal also ends a rank that is stuck in a collective.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        _exit_if_orphaned(parent)
    else:
        threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def _watch(parent: int) -> None:
    while True:
        _exit_if_orphaned(parent)
        time.sleep(0.5)


def _exit_if_orphaned(parent: int) -> None:
    if os.getppid() != parent:
        os._exit(1)
