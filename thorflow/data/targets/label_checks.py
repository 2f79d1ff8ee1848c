"""Mistakes that show only when all of a source's samples are listed."""

import re
from collections import defaultdict

from thorflow.data.ledger import counted, some
from thorflow.data.sources.catalog import to_node
from thorflow.data.sources.samples import MARKED_APART, spelling_key
from thorflow.data.sources.source import Source
from thorflow.data.targets.target import OtherTargetError
from thorflow.errors import InputError

SEPARATOR = re.compile("[,;|]")
_FEWEST_WITH_SEVERAL = 5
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
    found = (
        f"The labels of {source.location} are {len(classes):,} different amounts, such as "
        f"{some(fractions or classes, 3)}."
    )
    if 2 * len(fractions) > len(classes):
        raise OtherTargetError(f"{found} So the target is a number.", "number")
    if fractions or 2 * len(classes) > source.count_samples("problem = ''"):
        raise InputError(f"{found} Set data.target to number or to class.")


def refuse_several_classes(source: Source, is_sure: bool) -> None:
    """Where a table marks several for an image, or seems to list them in a cell."""
    query = "SELECT class, count(*), min(line) FROM samples WHERE line != '' GROUP BY class"
    cells = source.database.execute(query).fetchall()
    known = {name for name, _, _ in cells}
    marked = [row for row in cells if MARKED_APART in row[0] or is_list(row[0])]
    joined = [
        row for row in cells if len(parts := split_labels(row[0], True)) > 1 and known >= set(parts)
    ]
    if not (several := marked or ([] if is_sure else joined)):
        return
    count = sum(row[1] for row in marked)
    found = f"{several[0][2]}: the image has the labels {some(split_labels(several[0][0], True))}"
    if not is_sure and count >= max(_FEWEST_WITH_SEVERAL, sum(row[1] for row in cells) / 20):
        raise OtherTargetError(
            f"{found}. As {count:,} images have several, the target is classes.", "classes"
        )
    other = "Otherwise give it one." if marked else "If that is one class's name, set it to class."
    raise InputError(f"{found}. If an image may have several, set data.target to classes. {other}")


def split_labels(cell: str, at_spaces: bool) -> list[str]:
    """Spaces part them only in a cell without any other separator."""
    if MARKED_APART in cell:
        return cell.split(MARKED_APART)
    inner = cell[1:-1] if cell.startswith("[") and cell.endswith("]") else cell
    is_spaced = at_spaces and not SEPARATOR.search(inner)
    parts = inner.split() if is_spaced else SEPARATOR.split(inner)
    return list(dict.fromkeys(filter(None, (part.strip(" '\"") for part in parts))))


def is_list(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]") and "," in cell


def warn_of_odd_labels(source: Source, classes: list[str]) -> None:
    texts = [name for name in classes if not name.isdecimal()]
    if texts and 2 * len(texts) < len(classes):
        source.ledger.warn(f"Most labels are numbers, but these are classes too: {some(texts)}.")
    spellings = defaultdict(list)
    for name in classes:
        spellings[spelling_key(name)].append(name)
    if alike := [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]:
        source.ledger.warn(
            f"These look like one name, but are separate classes: {some(alike)}. "
            "If they are one class, give it one spelling."
        )
