"""Keeps boxes in a scratch file, so that memory does not grow with their number."""

import json
import os
from collections.abc import Collection, Iterator
from typing import IO

from thorflow.data.readers.annotations import Box, Kind


class SpooledBoxes(Collection[Box]):
    """Those of one image."""

    __slots__ = ("_count", "_file", "_offset")

    def __init__(self, file: IO[bytes], boxes: Collection[Box]) -> None:
        line = json.dumps(list(boxes)).encode() + b"\n"
        self._file = file
        self._count = len(boxes)
        self._offset = file.seek(0, os.SEEK_END)
        file.write(line)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Box]:
        self._file.seek(self._offset)
        rows = json.loads(self._file.readline())
        return (Box(name, tuple(corners), where, Kind(kind)) for name, corners, where, kind in rows)

    def __contains__(self, box: object) -> bool:
        return any(box == each for each in self)
