"""From what a request holds to a predictor's batches. No text in it is ever taken for a path."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from thorflow.data.sources.samples import printable
from thorflow.errors import InputError
from thorflow.workloads.predicting.omissions import NoneUnreadable
from thorflow.workloads.predicting.predictor import Batch, Predictor
from thorflow.workloads.predictions import Json

MOST_FILES = 64
MOST_ROWS = 10_000
_LONGEST_NAME = 200


class TooLarge(InputError):
    pass


class Upload(NamedTuple):
    batches: list[Batch]
    samples: list[bytes] | list[Json]
    """As they were given, if that is known."""


def read_image(predictor: Predictor, name: str, data: bytes) -> Upload:
    with _naming(name, "at index 0"):
        (batch,) = predictor.batches([data], NoneUnreadable())
    return Upload([Batch([{"image": name[:_LONGEST_NAME]}], batch.inputs)], [data])


def read_file(
    predictor: Predictor, name: str, data: bytes, folder: Path, with_rows: bool
) -> Upload:
    """Only the name's ending is used, since it tells the format."""
    ending = re.search(r"(\.[A-Za-z0-9]{1,8}){0,2}\Z", name[-20:])
    path = str(folder / f"upload{ending[0] if ending else ''}")
    Path(path).write_bytes(data)
    batches = []
    with _naming(name, path):
        for places, inputs in predictor.batches([path], NoneUnreadable()):
            batches.append(Batch([_renamed(each, path, name) for each in places], inputs))
            check_rows(sum(len(each.places) for each in batches))
        if not batches:
            raise InputError(f"{path} has no rows.")
        return Upload(batches, list(predictor.rows_in(path)) if with_rows else [])


def read_rows(predictor: Predictor, body: bytes) -> Upload:
    try:
        given = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not JSON: {error}.") from error
    if isinstance(given, dict) and isinstance(given.get("rows"), list):
        given = given["rows"]
    rows = given if isinstance(given, list) else [given]
    if not predictor.takes_rows:
        raise InputError(f"{predictor.name} takes files, as the multipart field `file`.")
    if not rows or not all(map(_is_row, rows)):
        raise InputError('Send a row as in {"age": 31, "town": "Lyon"}, or a list of such rows.')
    check_rows(len(rows))
    try:
        return Upload(list(predictor.batches(rows, NoneUnreadable())), rows)
    except (OverflowError, UnicodeError) as error:
        raise InputError(f"A row has a value that can't be read: {error}.") from error


def _is_row(row: Any) -> bool:
    return isinstance(row, dict) and not any(isinstance(v, dict | list) for v in row.values())


def check_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise TooLarge(f"The request has more than the limit of {MOST_ROWS:,} rows.")


def _renamed(place: Json, path: str, name: str) -> Json:
    name = name[:_LONGEST_NAME]
    return {k: v.replace(path, name) if isinstance(v, str) else v for k, v in place.items()}


@contextlib.contextmanager
def _naming(name: str, stand_in: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        message = str(error).replace(stand_in, printable(name[:_LONGEST_NAME]))
        raise (TooLarge if isinstance(error, TooLarge) else InputError)(message) from error
