"""The names of numbered classes: a name a line, or CNTK's class map of `name<TAB>index`."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from thorflow.data.ledger import Ledger
from thorflow.data.sources.samples import class_name, words
from thorflow.data.sources.source import Source
from thorflow.data.sources.text import fields, filled, is_comment, is_sum, read_lines, whole_number
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

_FILE = re.compile(
    r"(.*[_.-])?(class(es|[_-]?names|[_-]?map)|synsets|synset_words|label[_-]?(names|map))\.(txt|tsv|csv)"
    r"|batches\.meta\.txt",
    re.IGNORECASE,
)
_LIST_OF_LABELS = re.compile(r"(.*[_.-])?labels?([_-]?list)?\.txt", re.IGNORECASE)
_GAP = re.compile(r"NaN|nan|NULL|<NA>|\\N|#?N/A|n/a|#(DIV/0|REF|VALUE|NUM|NULL)!|#NAME\?")
"""What pandas, databases and spreadsheets write where there is no value."""
_HEADINGS = {"name", "names", "class", "classes", "label", "labels", "class name", "class_name"}


@dataclass(frozen=True)
class ClassNames:
    names: tuple[str, ...] = ()
    url: str = ""
    first: int = 0
    """The first class's number."""
    _seen: dict[bool, str] = field(default_factory=dict, compare=False)
    """The first label that was a number (True), and the first that is no class of the file."""

    def of(self, label: str, where: str) -> str:
        """A label's class. Without a class file, a number is its own name."""
        if re.search(r"[\r\n]", label):
            raise InputError(f"{where}: the label {label!r} holds a line break. Remove that.")
        if is_gap(label) and label not in self.names:
            return ""
        number = whole_number(unicodedata.normalize("NFKC", label))
        if self.names and label and (number is not None or label not in self._known):
            self._seen.setdefault(number is not None, f"{where}: the label {label}")
            if len(self._seen) > 1:
                raise InputError(
                    f"{self._seen[False]} is neither a number, as others are, nor in {self.url}."
                )
        if number is None or not self.names:
            return class_name(label if number is None or _is_digits(label) else str(number))
        if not 0 <= number - self.first < len(self.names):
            raise InputError(
                f"{where}: the label is {number}, but {self.url} names classes {self.first} to "
                f"{self.first + len(self.names) - 1}. Labels start at 0, unless each line of the "
                "file of classes has its number, as in: 1 cat"
            )
        return self.names[number - self.first]

    @cached_property
    def _known(self) -> set[str]:
        return set(self.names)

    def named(self, name: str) -> str:
        """For a folder's or column's name, which is no label even if it is a number."""
        return class_name(" ".join(name.splitlines()))


def is_gap(cell: str) -> bool:
    return bool(_GAP.fullmatch(cell))


def _is_digits(label: str) -> bool:
    return label.isascii() and label.isdecimal()


def is_class_file(node: FileNode) -> bool:
    is_table = node.name.lower() == "_classes.csv"  # Roboflow's, with a row for each image.
    return not (node.is_folder or is_table) and bool(_FILE.fullmatch(node.name))


def is_list_of_labels(node: FileNode) -> bool:
    """As PaddleClas calls its file of classes. Elsewhere such a file has each image's label."""
    return not node.is_folder and bool(_LIST_OF_LABELS.fullmatch(node.name))


def find_class_names(
    source: Source, beside: Iterable[FileNode], or_else: Sequence[FileNode] = ()
) -> ClassNames:
    # CIFAR-100 also names its 20 coarse classes.
    files = [node for node in beside if is_class_file(node) and "coarse" not in node.name]
    files = source.named.get("classes_file") or files or list(or_else)
    found = {_parse(read_lines(source, f), source.url(f), source.ledger): f for f in files}
    if len(found) > 1:
        urls = " and ".join(map(source.url, found.values()))
        raise InputError(f"{urls} name different classes. Set data.classes_file to one of them.")
    source.used.update(files)
    for (names, first), file in found.items():
        source.ledger.decide(f"{source.shown(file)} names the classes: {first} is {names[0]}.")
        return ClassNames(names, source.url(file), first)
    return ClassNames()


def parse_class_names(lines: Iterator[str], url: str, ledger: Ledger) -> tuple[str, ...]:
    return _parse(lines, url, ledger)[0]


def numbered_class_names(lines: Iterator[str], url: str, ledger: Ledger) -> dict[int, str]:
    return dict(enumerate(*_parse(lines, url, ledger)))


def _parse(lines: Iterator[str], url: str, ledger: Ledger) -> tuple[tuple[str, ...], int]:
    """The names, and the first one's number."""
    every_row = list(filled(lines))
    rows = _without_comments(every_row)
    for number, text in rows:
        if text.count('"') % 2 and re.search(r'(^|[\t,;])"', text):
            raise InputError(f"{url}, line {number}: a quote is left open. A name takes one line.")
    named, first = _by_index(rows, url) or (None, 0)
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
    used = set(seen.values())
    for number, text in every_row:
        if number not in used:
            ledger.leave_row(
                url, number, "comment" if is_comment(text) else "title, header or totals"
            )
    return tuple(seen), first


def _without_comments(rows: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """A class may be called # 1 plan. In a map, it then has an index that no other class has."""
    taken = {pair[0] for _, text in rows if not is_comment(text) and (pair := _pair(text))}

    def has_own_index(text: str) -> bool:
        match = re.search(r"[\t,;] *([0-9]{1,9})$", text)
        return bool(taken and match and int(match[1]) not in taken and int(match[1]) < len(rows))

    return [(number, text) for number, text in rows if not is_comment(text) or has_own_index(text)]


def _by_index(rows: list[tuple[int, str]], url: str) -> tuple[list[tuple[int, str]], int] | None:
    """With the first index. None for a plain list, where a name may well end in a number."""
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
    # Type 1 and Type 2 are names, and a map whose line for 0 is broken does not start at 1.
    is_distinct = len({name for _, name in indexed.values()}) == len(indexed)
    above = [text for number, text in rows if indexed and number < min(indexed)]
    is_whole = not above or _is_heading(above[-1])
    first = int(len(indices) > 1 and indices[0] == 1 and is_distinct and is_whole)
    expected = list(range(first, first + len(indices)))
    if not indexed or not (marked or indices == expected):
        return None
    for number, pair in pairs.items():
        lacks_first = indices[0] > first and number == min(indexed) - 1
        if pair is None and (number > min(indexed) or lacks_first):
            raise InputError(f"{url}, line {number}: expected a class's name and its index from 0.")
    if indices != expected:
        wrong = next(place for place, index in enumerate(indices, first) if index != place)
        raise InputError(
            f"{url}: the indices must be {first} to {expected[-1]}, each once. Check {wrong}."
        )
    ordered = sorted(indexed.items(), key=lambda item: item[1])
    return [(number, name) for number, (_, name) in ordered], first


def _is_heading(text: str) -> bool:
    return not _HEADINGS.isdisjoint(words(text))


def _pair(text: str) -> tuple[int, str] | None:
    if len(parts := fields(text)) == 2 and (index := whole_number(parts[1])) is not None:
        return index, parts[0]
    match = re.fullmatch(r'"?([0-9]{1,9})"?[\t ,;:]+"?(.+?)"?', text)
    return (int(match[1]), match[2]) if match else None
