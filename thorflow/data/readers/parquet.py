"""Parquet files that hold the images themselves, as Hugging Face's datasets do."""

import contextlib
import json
import tempfile
import threading
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from thorflow.data.ledger import some
from thorflow.data.readers.class_names import ClassNames, find_class_names
from thorflow.data.readers.columns import ANY_LABEL, PATH, SPLIT, place_of
from thorflow.data.readers.reader import Layout, Nodes, Reader, candidates
from thorflow.data.sheet import open_parquet
from thorflow.data.sources.samples import NO_LABEL, Sample, class_name, split_named
from thorflow.data.sources.source import Source
from thorflow.data.sources.volumes import FileNode, Span
from thorflow.errors import InputError

_IMAGES_AT_ONCE = 16
_MOST_ROWS = 2**32


def is_parquet(node: FileNode) -> bool:
    return not node.is_folder and node.name.lower().endswith(".parquet")


def with_images(source: Source, nodes: Sequence[FileNode]) -> list[FileNode]:
    """The Parquet files among them, if they hold images. The first speaks for all."""
    files = list(filter(is_parquet, nodes))
    if not (files and source.allows("parquet")):
        return []
    with _opened(_span(source, files[0]), source.url(files[0])) as file:
        return files if any(map(_holds_bytes, file.schema_arrow.types)) else []


def _read(source: Source, folder: FileNode, entries: Nodes) -> Layout | None:
    files = with_images(source, [source.file] if source.file else candidates(source, entries))
    if not files:
        return None
    wanted = files if source.file else source.wanted(files)
    classes = find_class_names(source, entries)
    order: list[str] = []
    samples = (
        sample
        for node in wanted
        for sample in parquet_samples(source, node, source.split_of(node), classes, order)
    )
    layout = Layout("Parquet files of images", samples, order)
    return layout.unsplit() if source.file and split_named(source.file.name) else layout


def parquet_samples(
    source: Source, node: FileNode, split: str, classes: ClassNames, order: list[str]
) -> Iterator[Sample]:
    """It reads only the labels. An empty `order` is filled with the classes' names."""
    url = source.url(node)
    span = _span(source, node)
    source.used.add(node)
    with _opened(span, url) as file:
        schema = file.schema_arrow
        names = _class_labels(schema)
        image, label = _columns(source, schema, names, url)
        if label is None and split == "test":
            source.ledger.leave(url, "it has no labels")
            return
        if label is None:
            raise InputError(
                f"{url} does not say which column is the label. Set data.label_column to one of: "
                f"{some([name for name in schema.names if name != image], 20)}."
            )
        if label in names and "classes_file" not in source.named:
            classes = _checked(names[label], url)
        order[:] = order or classes.names
        source.named |= {"path_column": [], "label_column": []}
        source.ledger.decide(f"Images come from the column {image}, and labels from {label}.")
        place = None if split else place_of(source, "", schema.names, SPLIT)
        group_place = place_of(source, "group_by", schema.names, ())
        columns = [label, *(schema.names[at] for at in (place, group_place) if at is not None)]
        images = _Images(url.removesuffix(node.name), span, image, source.scratch)
        volume = source.add(images, node)
        number = 0
        for group in range(file.num_row_groups):
            size = _mean_size(file.metadata.row_group(group))
            table = file.read_row_group(group, list(dict.fromkeys(columns)), use_threads=False)
            for row, cells in enumerate(table.to_pylist()):
                value, *marks = (cells[name] for name in columns)
                group_name = None if group_place is None else _text(marks.pop())
                where = f"{url}, row {number + 1}"
                name = classes.of(_text(value), where)
                own = source.split_called(str(marks[0])) if marks else split
                if marks and not own:
                    raise InputError(
                        f"{where}: the split is {marks[0]!r}. Set data.train_split and "
                        "data.val_split to the values that mark them."
                    )
                offset = group * _MOST_ROWS + row
                record = FileNode(volume, f"{node.name}#{number}", size, node.stamp, offset)
                yield Sample(own, record, name, "", "" if name else NO_LABEL, group_name)
                number += 1


class _Images:
    """A group of rows is copied to the scratch folder when the first of its images is wanted, so
    a file that was prepared before is not read."""

    def __init__(self, prefix: str, span: Span, column: str, scratch: Path) -> None:
        self._prefix = prefix
        self._span = span
        self._column = column
        self._scratch = scratch
        self._copies: dict[int, tuple[str, Sequence[int]]] = {}
        self._lock = threading.Lock()

    def url(self, path: str) -> str:
        return self._prefix + path

    def read(self, node: FileNode) -> bytes:
        group, row = divmod(node.offset, _MOST_ROWS)
        with self._lock:
            if group not in self._copies:
                self._copies[group] = self._copy(group, self.url(node.path.rpartition("#")[0]))
        path, starts = self._copies[group]
        with open(path, "rb") as copy:
            copy.seek(starts[row])
            return copy.read(starts[row + 1] - starts[row])

    def _copy(self, group: int, url: str) -> tuple[str, Sequence[int]]:
        starts = array("q", [0])
        with (
            _opened(self._span, url) as file,
            tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as copy,
        ):
            batches = file.iter_batches(_IMAGES_AT_ONCE, [group], [self._column], use_threads=False)
            for batch in batches:
                for value in batch.column(0).to_pylist():
                    copy.write((value["bytes"] if isinstance(value, dict) else value) or b"")
                    starts.append(copy.tell())
        return copy.name, starts


def _span(source: Source, node: FileNode) -> Span:
    return source.whole(source.span(node))


@contextlib.contextmanager
def _opened(span: Span, url: str) -> Iterator[Any]:
    try:
        with span.open() as file:
            yield open_parquet(file)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        # Arrow reports damage as a bare OSError. A failing disk or network has a number.
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
            raise
        raise InputError(f"{url} is damaged: {error}") from error


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" for field in kind)
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _columns(
    source: Source, schema: pa.Schema, named: dict[str, list[str]], url: str
) -> tuple[str, str | None]:
    """The images' and the labels'."""
    binary = [field.name for field in schema if _holds_bytes(field.type)]
    image = place_of(source, "path_column", binary, PATH)
    if image is None and (len(binary) != 1 or source.settings.path_column):
        choice = f"Set data.path_column to one of: {some(binary)}." if binary else "It has none."
        raise InputError(f"{url} needs one column of images. {choice}")
    label = place_of(source, "label_column", schema.names, ANY_LABEL)
    if label is not None:
        return binary[image or 0], schema.names[label]
    is_plain = len(named) == 1 and not source.settings.label_column
    return binary[image or 0], next(iter(named)) if is_plain else None


def _class_labels(schema: pa.Schema) -> dict[str, list[str]]:
    """For each column of numbered classes, their names."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: list(map(str, feature["names"]))
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("names") and column in schema.names
        }
    except (TypeError, KeyError, ValueError, AttributeError, RecursionError):
        return {}


def _checked(names: list[str], url: str) -> ClassNames:
    if len(set(names)) < len(names):
        raise InputError(f"{url} gives two classes one name. Name them in data.classes_file.")
    return ClassNames(tuple(map(class_name, names)), f"the schema of {url}")


def _mean_size(group: Any) -> int:
    """It only decides how many images go into a shard."""
    return max(1, group.total_byte_size // max(1, group.num_rows))


def _text(label: Any) -> str:
    """Hugging Face hides a test split's labels as -1."""
    if isinstance(label, list) and len(label) < 2:
        label = label[0] if label else None
    return "" if label is None or label == -1 or label != label else str(label).strip()


READERS = (Reader("class", ("parquet",), _read, doubt=2),)
