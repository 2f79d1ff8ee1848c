"""Names this process in a record, and tells whether a recorded one is known to have died."""

import os
import socket

import psutil

from thorflow.records.registry import Process


def this_process() -> Process:
    return Process(machine=_machine(), pid=os.getpid())


def has_died(process: Process) -> bool:
    """Of one on another machine, only its silence can tell."""
    if process.machine != _machine():
        return False
    try:
        return psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _machine() -> str:
    """Containers can share a host name, but not their process ids."""
    try:
        return f"{socket.gethostname()} {psutil.boot_time():.0f} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()
