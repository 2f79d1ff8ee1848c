"""Curves for TensorBoard."""

import logging
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import scalar

from thorflow.registry.curves import Point
from thorflow.registry.events import EventFiles
from thorflow.storage.scratch import scratch_folder

SECONDS_BETWEEN_FILES = 10

log = logging.getLogger(__name__)


def encode_events(points: Iterable[Point]) -> bytes:
    now = time.time()
    events = [Event(wall_time=now, file_version="brain.Event:2")]
    for point in sorted(points):
        summary = scalar(point.tag, point.value)
        events.append(Event(wall_time=now, step=point.step, summary=summary))
    with scratch_folder() as scratch:
        writer = RecordWriter(str(scratch / "events"))
        for event in events:
            writer.write(event.SerializeToString())
        writer.close()
        return (scratch / "events").read_bytes()


class LiveCurves:
    """Writes points as they come, in the background, so that a slow store holds nothing up.

    Steps that the run's files already have are left out: a resumed run repeats some.
    """

    def __init__(self, files: EventFiles) -> None:
        self._files = files
        self._points: set[Point] = set()
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._next_write = 0.0
        self._has_warned = False

    def add(self, points: Iterable[Point]) -> None:
        """All points of one step must come together."""
        self._points.update(points)
        is_free = self._writing is None or self._writing.done()
        if self._points and is_free and time.monotonic() >= self._next_write:
            self._next_write = time.monotonic() + SECONDS_BETWEEN_FILES
            self._writing = self._writer.submit(self._write, list(self._points))

    def close(self) -> None:
        self._writer.shutdown()
        self._write(list(self._points))

    def _write(self, points: list[Point]) -> None:
        try:
            written = self._files.last_step()
            if new := [point for point in points if point.step > written]:
                self._files.add(max(new).step, encode_events(new))
        except Exception as error:  # Each file system has its own. The next write tries again.
            if not self._has_warned:
                log.warning("The curves for TensorBoard could not be written: %s", error)
            self._has_warned = True
