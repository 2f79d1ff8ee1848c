"""Mistakes that show only when all of a source's samples are listed."""

import posixpath
import re
import unicodedata
from collections import defaultdict

from thorflow.data.ledger import counted, some
from thorflow.data.sources.catalog import to_node
from thorflow.data.sources.source import Source
from thorflow.errors import InputError

_MASK = r"(masks?|seg|segmentations?|gt|ground_?truth)"
_MASK_ENDING = re.compile(rf"[_ .-]{_MASK}$".encode())
_PARALLEL_FOLDER = re.compile(rf"(^|/)({_MASK}|images|imgs?)(?=/)".encode())
_LEAST_TWINS = 0.05
"""The share of images with a namesake that is no longer chance."""


def refuse_two_labels(source: Source) -> None:
    """And warns of an image that is listed twice with one."""
    rows = source.database.execute(
        "SELECT volume, path, count(DISTINCT class), count(DISTINCT split) < count(*), "
        "group_concat(class || ' in ' || line, ' and ') FROM samples "
        "WHERE line != '' AND problem = '' GROUP BY volume, path HAVING count(*) > 1"
    )
    conflicts = list[str]()
    count = 0
    repeats = 0
    for volume, path, classes, is_repeated, lines in rows:
        repeats += is_repeated
        count += classes > 1
        if classes > 1 and count <= 5:
            conflicts.append(f"{source.shown(to_node((volume, path, 0)))} is {lines[:300]}")
    if conflicts:
        raise InputError(
            f"{source.location} has {counted(count, 'image')} with more than one label, and an "
            f"image may have only one. {'. '.join(conflicts)}."
        )
    if repeats:
        source.ledger.warn(f"{counted(repeats, 'image')} listed twice or more will count as often.")


def warn_of_masks(source: Source, total: int) -> None:
    source.database.create_function("twin_key", 1, _twin_key, deterministic=True)
    count, volume, first, second = source.database.execute(
        "SELECT count(*), volume, min(first), second FROM ("
        "SELECT volume, min(path) AS first, max(path) AS second FROM samples WHERE problem = '' "
        "GROUP BY volume, twin_key(path) HAVING first != second)"
    ).fetchone()
    if count and 2 * count >= _LEAST_TWINS * total:
        one, other = (source.shown(to_node((volume, path, 0))) for path in (first, second))
        source.ledger.warn(
            f"{counted(count, 'pair')} of images have one name, such as {one} and {other}. All are "
            "used. If some are masks or copies, leave them out with data.exclude, as in: "
            f"--set 'data.exclude=[\"{_pattern_for(one, other)}\"]'"
        )


def _twin_key(path: bytes) -> bytes:
    """The same for a photo and its mask. A file's numbered records each keep their own."""
    if b"#" in path:
        return path
    stem = posixpath.splitext(path.lower())[0]
    return _PARALLEL_FOLDER.sub(b"", _MASK_ENDING.sub(b"", stem))


def _pattern_for(one: str, other: str) -> str:
    """For whichever is more likely the mask."""
    for path in (other, one):
        if match := re.search(rf"(?i)[_ .-]{_MASK}\.\w+$", path):
            return f"*{match[0]}"
        if match := re.search(rf"(?i)(?:^|/){_MASK}/", path):
            return match[1]
    return "*" + posixpath.splitext(one if one.lower().endswith(".png") else other)[1]


def warn_of_odd_labels(source: Source, classes: list[str]) -> None:
    texts = [name for name in classes if not name.isdecimal()]
    if texts and 2 * len(texts) < len(classes):
        source.ledger.warn(f"Most labels are numbers, but these are classes too: {some(texts)}.")
    # Kaggle writes an image's several labels in one cell, with spaces between them.
    known = set(classes)
    parts = {name: re.split(r"[ ,;|]+", name) for name in classes}
    if joined := [name for name, each in parts.items() if len(each) > 1 and known >= set(each)]:
        source.ledger.warn(
            f"These look like several labels in one, and are each a class: {some(joined)}."
        )
    spellings = defaultdict(list)
    for name in classes:
        spellings[unicodedata.normalize("NFKC", name).casefold().strip(" .,;")].append(name)
    if alike := [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]:
        source.ledger.warn(
            f"These look like one name, but are separate classes: {some(alike)}. "
            "If they are one class, give it one spelling."
        )
