"""Writes predictions to `--output` as they come, as CSV, JSON lines or the workload's own JSON."""

import contextlib
import csv
import io
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO

from thorflow.data.delimited import inert
from thorflow.errors import InputError
from thorflow.storage.urls import absolute, is_local, locate
from thorflow.workloads.predictions import Json, Predictions, Writer

_ENDINGS = (".csv", ".jsonl", ".ndjson", ".json")


def check_output(url: str) -> None:
    if not url.partition("::")[0].lower().endswith(_ENDINGS):
        raise InputError(f"--output is {url}, but must end in {', '.join(_ENDINGS)}.")
    filesystem, path = locate(url)
    if filesystem.exists(path):
        raise _exists(url)


@contextlib.contextmanager
def prediction_file(url: str, shown: Predictions, classes: Sequence[str]) -> Iterator[Writer]:
    """Yields a function that writes one. After bad input, no file is left."""
    name = url.partition("::")[0].lower()
    if name.endswith(".json") and not shown.has_json:
        raise InputError(
            f"--output is {url}, but for this model must end in {', '.join(_ENDINGS[:-1])}."
        )
    file = _create(url)
    try:
        # A file's name need not be UTF-8.
        with io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="") as text:
            if name.endswith(".csv"):
                yield _CsvWriter(text, partial(shown.csv_rows, classes=classes)).write
            elif name.endswith(".json"):
                with shown.json_writer(text, classes) as write:
                    yield write
            else:
                yield lambda prediction: print(json.dumps(prediction), file=text)
    except InputError:
        filesystem, path = locate(url)
        filesystem.rm_file(path)
        raise


class _CsvWriter:
    def __init__(self, text: IO[str], csv_rows: Callable[[Json], list[Json]]) -> None:
        # Quoted, a name with a semicolon or a tab is one cell whichever a spreadsheet splits at.
        self._writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        self._csv_rows = csv_rows
        self._columns: list[str] = []

    def write(self, prediction: Json) -> None:
        for row in self._csv_rows(prediction):
            if not self._columns:
                self._columns = list(row)
                self._writer.writerow(map(inert, self._columns))
            self._writer.writerow(inert(row[column]) for column in self._columns)


def _create(url: str) -> IO[bytes]:
    filesystem, path = locate(url)
    try:
        if is_local(filesystem):
            if not Path(path).parent.exists():
                Path(path).parent.mkdir(parents=True)
            return open(path, "xb")
        # An upload shows only at its end. This takes the name, and tries the credentials, now.
        filesystem.pipe_file(path, b"", mode="create")
        return filesystem.open(path, "wb")
    except FileExistsError as error:
        raise _exists(url) from error
    except (OSError, NotImplementedError) as error:
        reason = getattr(error, "strerror", None) or str(error) or "it is read-only"
        raise InputError(f"Can't write to {url}: {reason}.") from error


def _exists(url: str) -> InputError:
    return InputError(f"{absolute(url)} exists. Remove it, or give another name.")
