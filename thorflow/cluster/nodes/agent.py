"""Runs a node's ranks for a supervisor elsewhere, and ends them when that falls silent."""

import os
import signal
import sys
import time
import traceback
from contextlib import ExitStack

from thorflow.cluster.node import LocalNode, Place
from thorflow.cluster.nodes.links import Link, PipeLink, StoreLink
from thorflow.cluster.nodes.machine import this_machine
from thorflow.cluster.plan import ClusterPlan
from thorflow.storage.folder import Folder

_POLL_SECONDS = 0.1


def serve(link: Link, silence_seconds: float) -> None:
    link.send({"kind": "hello", "machine": this_machine().model_dump()})
    began = time.monotonic()
    node = None
    with ExitStack() as cleanup:
        while link.fault is None and time.monotonic() - (link.heard_at or began) < silence_seconds:
            for request in link.receive():
                if request["kind"] == "quit":
                    return
                if request["kind"] == "start":
                    plan = ClusterPlan.model_validate(request["plan"])
                    node = LocalNode(plan, Place.model_validate(request["place"]), request["env"])
                    cleanup.callback(node.kill)
                elif node:
                    node.send(request)
            for event in node.poll() if node else ():
                link.send(event)
            time.sleep(_POLL_SECONDS)


def main(silence_seconds: str, mailbox: str | None = None, name: str = "") -> None:
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    link: Link
    if mailbox:
        link = StoreLink(Folder(mailbox) / name, is_agent=True)
    else:
        link = PipeLink(sys.stdin.buffer, sys.stdout.buffer)
    try:
        serve(link, float(silence_seconds))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # Python's own exit would wait for the thread that reads standard input.


if __name__ == "__main__":
    main(*sys.argv[1:])
