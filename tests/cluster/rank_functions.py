"""What the ranks run in the launcher's tests."""

import ctypes
import logging
import os
import signal
import time
from pathlib import Path

import numpy as np

from thorflow.cluster.heartbeat import heart
from thorflow.errors import InputError
from thorflow.layers.kernels.build import library
from thorflow.parallel.probe import probe


def describe(argument):
    logging.getLogger("thorflow.example").warning("Hello from %s.", os.environ["RANK_ID"])
    print("Noise.")
    return probe(argument) | {"greeting": os.environ["GREETING"]}


def fail_on_last_rank(argument):
    """The other ranks wait for it in an all-reduce."""
    if int(os.environ["RANK_ID"]) < argument["ranks"] - 1:
        return probe(argument)
    match argument["how"]:
        case "input":
            raise InputError("train.batch_size is too large.")
        case "exit":
            print("Last words.")
            os._exit(3)
    return 1 / 0


def wait_forever(argument):
    Path(argument["folder"], os.environ["RANK_ID"]).touch()
    while True:
        time.sleep(1)


def process_id(argument):
    return os.getpid()


def hang_on_last_rank(argument):
    """The other rank then waits for it in an all-reduce."""
    heart.send(0)
    if os.environ["RANK_ID"] == "1":
        time.sleep(3600)
    return probe(argument)


def allocate_too_much(argument):
    np.empty(2**60, np.uint8)


def starve_a_kernel(argument):
    """Pooling's gradient asks for a buffer as wide as its channels before it reads anything."""
    shape = np.array([2, 0, 0, 2**50], np.int64)
    settings = np.array([3, 2], np.int32)
    pointers = ctypes.c_void_p * 5
    ctypes.CDLL(str(library())).MaxPoolGradient(
        5,
        pointers(*[settings.ctypes.data] * 5),
        (ctypes.c_int * 5)(*[4] * 5),
        pointers(*[shape.ctypes.data] * 5),
        None,
        None,
        None,
    )


def fill_memory(argument):
    return float(np.ones(argument["bytes"], np.uint8).sum())


def kill_itself(argument):
    print("An allocation was out of memory, and the next one was not.")
    os.kill(os.getpid(), signal.SIGKILL)
