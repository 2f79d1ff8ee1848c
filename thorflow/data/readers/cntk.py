"""CNTK's map files, whose lines are `path<TAB>label` or `id<TAB>path<TAB>label`, and mean files."""

import re
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

import numpy as np

from thorflow.data.readers.class_names import ClassNames, find_class_names, is_class_file
from thorflow.data.readers.reader import Layout, Nodes, Reader, class_reader
from thorflow.data.sources.paths import Paths
from thorflow.data.sources.rows import read_rows
from thorflow.data.sources.samples import IMAGE_SUFFIXES, Sample, words
from thorflow.data.sources.source import Source
from thorflow.data.sources.text import (
    TITLE_LINES,
    fields,
    filled,
    is_comment,
    is_sum,
    read_lines,
    whole_number,
)
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

MAX_MEAN_BYTES = 2**26


def is_map(node: FileNode) -> bool:
    return words(node.name)[-2:] == ["map", "txt"] and not (node.is_folder or is_class_file(node))


def read_maps(
    source: Source, folder: FileNode, maps: Sequence[FileNode], beside: Sequence[FileNode]
) -> Layout:
    classes = find_class_names(source, beside)
    paths = Paths(source, [folder])
    means = [node for node in beside if words(node.name)[-2:] == ["mean", "xml"]]
    if len(means) > 1:
        raise InputError(f"{source.url(folder)} has {len(means)} mean files. Keep one of them.")
    samples = (sample for node in maps for sample in _samples(source, node, paths, classes))
    source.used.update(means)
    mean = _channel_means(source, means[0]) if means else None
    return Layout("CNTK map files", samples, classes.names, mean)


def _samples(source: Source, node: FileNode, paths: Paths, classes: ClassNames) -> Iterator[Sample]:
    url = source.url(node)
    split = source.split_of(node)
    begun = False
    for number, line in filled(read_lines(source, node)):
        parts = fields(line)
        where = f"{url}, line {number}"
        label = whole_number(parts[-1]) if len(parts) in (2, 3) else None
        path = parts[-2] if len(parts) > 1 else ""
        if "\t" not in line:
            path = re.sub(r'^[0-9]+"?[,;|]\s*"?', "", path)
        # A file may be called Total, or # 1.png.
        is_doubtful = is_comment(line) or (begun and parts and is_sum(parts[0]))
        if is_doubtful and (len(parts) != 2 or paths.sample(split, path, "any", "").problem):
            source.ledger.leave_row(url, number, "comment" if is_comment(line) else "totals")
            continue
        names_image = any(suffix in line.lower() for suffix in IMAGE_SUFFIXES)
        if not (
            begun or names_image or number > TITLE_LINES or (label is not None and "\t" in line)
        ):
            source.ledger.leave_row(url, number, "title or header")
            continue
        if label is None:
            raise InputError(
                f"{where}: expected a path, a tab and a label from 0 up: {line[:80]!r}"
            )
        begun = True
        yield paths.sample(
            split, path, classes.of(str(label), where), f"{node.name}, line {number}"
        )
    if not begun:
        raise InputError(f"{url} lists no image.")


def _channel_means(source: Source, node: FileNode) -> tuple[float, float, float]:
    url = source.url(node)
    if node.size > MAX_MEAN_BYTES:
        raise InputError(f"{url} is larger than the limit of {MAX_MEAN_BYTES >> 20} MiB.")
    try:
        root = ElementTree.fromstring("".join(read_lines(source, node)).lstrip())
        channels, rows, columns = (int(root.findtext(tag, "")) for tag in ("Channel", "Row", "Col"))
        values = np.array(root.findtext("MeanImg/data", "").split(), float)
        planes = values.reshape(channels, rows, columns)
        if channels not in (1, 3) or not 0 <= values.min() <= values.max() <= 255:
            raise ValueError("it needs 1 or 3 channels of values from 0 to 255")
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(
            f"{url} is not a mean file with Channel, Row, Col and MeanImg: {error}"
        ) from error
    # CNTK's CIFAR converter writes RGB planes, and OpenCV BGR pixels. A mean image is smooth.
    pixels = values.reshape(rows, columns, channels).transpose(2, 0, 1)[::-1]
    image = min(planes, pixels, key=lambda each: np.abs(np.diff(each.reshape(channels, -1))).sum())
    red, green, blue = np.broadcast_to(image.mean((1, 2)) / 255, 3).round(6).tolist()
    return red, green, blue


def _read_numbered(source: Source, folder: FileNode, beside: Nodes) -> Layout | None:
    """A source that is one text file is a map, whatever its name, if its lines end in numbers."""
    if source.file and source.file.name.lower().endswith(".txt"):
        top = read_rows(source, source.file).top(40)
        if any(len(cells) > 1 and whole_number(cells[-1]) is not None for _, cells in top):
            return read_maps(source, folder, [source.file], beside).unsplit()
    return None


READERS = (
    class_reader("cntk", is_map, read_maps),
    Reader("class", ("cntk",), _read_numbered, doubt=2),
)
