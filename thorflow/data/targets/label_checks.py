"""Mistakes that show only when all of a source's samples are listed."""

import re
from collections import defaultdict

from thorflow.data.ledger import counted, some
from thorflow.data.sources.catalog import to_node
from thorflow.data.sources.samples import spelling_key
from thorflow.data.sources.source import Source
from thorflow.errors import InputError

_MOST_GRADES = 12
_AMOUNT = re.compile(r"-?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")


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


def refuse_amounts(source: Source, classes: list[str]) -> None:
    """Classes may be numbered, and a few grades may have halves."""
    if len(classes) <= _MOST_GRADES or not all(map(_AMOUNT.fullmatch, classes)):
        return
    fractions = [name for name in classes if not name.isdecimal()]
    if fractions or 2 * len(classes) > source.count_samples("problem = ''"):
        raise InputError(
            f"The labels of {source.location} are {len(classes):,} different amounts, such as "
            f"{some(fractions or classes, 3)}. Predicting a number is regression, which Thorflow "
            "does not do. Sort them into a few named ranges."
        )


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
        spellings[spelling_key(name)].append(name)
    if alike := [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]:
        source.ledger.warn(
            f"These look like one name, but are separate classes: {some(alike)}. "
            "If they are one class, give it one spelling."
        )
