"""Keeps the inputs that the model was unsure of, as a source with its guesses for labels."""

import io
import json
import logging
import os
import threading
import time
from pathlib import Path

from PIL import Image

from thorflow.data.delimited import append_row
from thorflow.data.images import FORMATS
from thorflow.data.sources.samples import IMAGE_SUFFIXES
from thorflow.endpoint.follower import Served
from thorflow.errors import InputError
from thorflow.storage.document import sha256
from thorflow.workloads.predictions import Json

ROWS = "rows.csv"
_MOST_BYTES = 2 * 2**30
_RECOUNT_SECONDS = 30
_ENDINGS = {"JPEG": "jpg", "MPO": "jpg"}

log = logging.getLogger(__name__)


class UnsureInputs:
    def __init__(self, folder: str, most: int, below: float) -> None:
        if "://" in folder:
            raise InputError("--keep-unsure must be a folder on this machine, not a URL.")
        self._folder = Path(folder).absolute()
        self._most = most
        self._below = below
        self._lock = threading.Lock()
        self._rows: set[str] = set()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Can't write to {self._folder}: {error.strerror}.") from error
        self._count()

    def wants(self, served: Served, prediction: Json) -> bool:
        confidence = served.predictions.confidence(prediction)
        return confidence is not None and confidence < self._below

    def keep(self, served: Served, sample: bytes | Json, prediction: Json) -> None:
        """A full folder or disk fails no request."""
        with self._lock:
            try:
                if time.monotonic() > self._next_count:  # A person may have emptied it.
                    self._count()
                if self.kept < self._most and self._bytes < _MOST_BYTES:
                    if isinstance(sample, bytes):
                        self._keep_image(served, sample, prediction)
                    else:
                        self._keep_row(served, sample, prediction)
            except OSError as error:
                log.warning("An unsure input could not be kept: %s", error)

    def _keep_image(self, served: Served, data: bytes, prediction: Json) -> None:
        if (stem := sha256(data)[:16]) in self._images:
            return
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            kind = image.format or ""
        name = f"{stem}.{_ENDINGS.get(kind, kind.lower())}"
        file = served.predictions.note_guess(self._folder, name, prediction)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        self._images.add(stem)
        self.kept += 1
        self._bytes += len(data)

    def _keep_row(self, served: Served, row: Json, prediction: Json) -> None:
        cells, label = served.predictor.row_to_label(row)
        text = json.dumps(cells).encode()
        if (checksum := sha256(text)) in self._rows:
            return
        append_row(self._folder / ROWS, cells | {label: prediction["label"]})
        self._rows.add(checksum)
        self.kept += 1
        self._bytes += len(text)

    def _count(self) -> None:
        files = [Path(place, name) for place, _, names in os.walk(self._folder) for name in names]
        self._images = {file.stem for file in files if file.suffix in IMAGE_SUFFIXES}
        self._bytes = sum(file.stat().st_size for file in files)
        self.kept = len(self._images)
        if (table := self._folder / ROWS).exists():
            with table.open("rb") as lines:
                self.kept += sum(1 for _ in lines) - 1
        else:
            self._rows.clear()
        self._next_count = time.monotonic() + _RECOUNT_SECONDS
