"""The names of numbered classes: a name a line, or CNTK's class map of `name<TAB>index`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from thorflow.data.left_out import LeftOut, log_skipped
from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.samples import class_name
from thorflow.data.sources.text import fields, filled, is_comment, is_sum, read_lines, whole_number
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

_FILE = re.compile(
    r"(.*[_.-])?(class(es|[_-]?names|[_-]?map)|synsets|synset_words|label[_-]?(names|map))\.(txt|tsv|csv)"
    r"|batches\.meta\.txt",
    re.IGNORECASE,
)
_HEADINGS = {"name", "names", "class", "classes", "label", "labels", "class name", "class_name"}


@dataclass(frozen=True)
class ClassNames:
    names: tuple[str, ...] = ()
    url: str = ""

    def of(self, label: str, where: str) -> str:
        """A label's class. Without a class file, a number is its own name."""
        number = whole_number(label)
        if number is None or not self.names:
            return class_name(label if number is None or label.isdecimal() else str(number))
        if number >= len(self.names):
            raise InputError(
                f"{where}: the label is {number}, but {self.url} names classes 0 to "
                f"{len(self.names) - 1}. Labels start at 0."
            )
        return self.names[number]


def is_class_file(node: FileNode) -> bool:
    return not node.is_folder and bool(_FILE.fullmatch(node.name))


def find_class_names(catalog: Catalog, beside: Iterable[FileNode]) -> ClassNames:
    # CIFAR-100 also names its 20 coarse classes.
    files = [node for node in beside if is_class_file(node) and "coarse" not in node.name]
    found = {parse_class_names(read_lines(catalog, f), catalog.url(f)): f for f in files}
    if len(found) > 1:
        urls = " and ".join(map(catalog.url, found.values()))
        raise InputError(f"{urls} name different classes. Keep one of them.")
    return next((ClassNames(names, catalog.url(f)) for names, f in found.items()), ClassNames())


def parse_class_names(lines: Iterator[str], url: str) -> tuple[str, ...]:
    every_row = list(filled(lines))
    rows = _without_comments(every_row)
    named = _by_index(rows, url)
    if named is None:
        named = [
            (n, text.strip('"'))
            for n, text in rows[bool(rows) and rows[0][1].lower() in _HEADINGS :]
        ]
    seen: dict[str, int] = {}
    for number, text in named:
        # ImageNet's lists follow each id with words, which are not unique.
        name = class_name(re.sub(r"^(n[0-9]{8})\b.*", r"\1", text))
        if seen.setdefault(name, number) != number:
            raise InputError(f"{url}, line {number}: {name} is already on line {seen[name]}.")
    if not seen:
        raise InputError(f"{url} names no class.")
    left_out, used = LeftOut(), set(seen.values())
    for number, text in every_row:
        if number not in used:
            left_out.add(url, number, "comment" if is_comment(text) else "title, header or totals")
    log_skipped(left_out.skipped())
    return tuple(seen)


def _without_comments(rows: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """A class may be called # 1 plan. In a map, it then has an index that no other class has."""
    taken = {pair[0] for _, text in rows if not is_comment(text) and (pair := _pair(text))}

    def has_own_index(text: str) -> bool:
        match = re.search(r"[\t,;] *([0-9]{1,9})$", text)
        return bool(taken and match and int(match[1]) not in taken and int(match[1]) < len(rows))

    return [(number, text) for number, text in rows if not is_comment(text) or has_own_index(text)]


def _by_index(rows: list[tuple[int, str]], url: str) -> list[tuple[int, str]] | None:
    """None for a plain list, where a name may well end in a number."""
    pairs = {number: _pair(text) for number, text in rows}
    indexed = {number: pair for number, pair in pairs.items() if pair}
    if len(indexed) > 2:
        *others, (last, name) = indexed.values()
        if is_sum(name) and last == sum(index for index, _ in others):
            del pairs[indexed.popitem()[0]]
    indices = sorted(index for index, _ in indexed.values())
    marked = any(re.search(r"[\t,;]", text) for number, text in rows if number in indexed)
    if 2 * len(indexed) < len(rows) and not (marked and len(indexed) > 1):
        return None
    if not indexed or not (marked or indices == list(range(len(indices)))):
        return None
    for number, pair in pairs.items():
        lacks_first = indices[0] > 0 and number == min(indexed) - 1
        if pair is None and (number > min(indexed) or lacks_first):
            raise InputError(f"{url}, line {number}: expected a class's name and its index from 0.")
    if indices != list(range(len(indices))):
        wrong = next(place for place, index in enumerate(indices) if index != place)
        raise InputError(
            f"{url}: the indices must be 0 to {len(indices) - 1}, each once. Check {wrong}."
        )
    return [(number, name) for number, (_, name) in sorted(indexed.items(), key=lambda i: i[1])]


def _pair(text: str) -> tuple[int, str] | None:
    if len(parts := fields(text)) == 2 and (index := whole_number(parts[1])) is not None:
        return index, parts[0]
    match = re.fullmatch(r'"?([0-9]{1,9})"?[\t ,;:]+"?(.+?)"?', text)
    return (int(match[1]), match[2]) if match else None
