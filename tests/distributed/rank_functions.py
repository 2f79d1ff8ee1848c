"""What the ranks run in the launcher's tests."""

import logging
import os
import time
from pathlib import Path

from thorflow.distributed.heartbeat import heart
from thorflow.distributed.work import probe
from thorflow.errors import InputError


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
