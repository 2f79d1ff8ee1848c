"""Binary files of raw pixels: CIFAR's batches, and IDX, which is MNIST's format."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from thorflow.data.images import MAX_PIXELS
from thorflow.data.readers.class_names import ClassNames, find_class_names
from thorflow.data.readers.reader import Layout, class_reader
from thorflow.data.sources.samples import Sample
from thorflow.data.sources.source import Source
from thorflow.data.sources.volumes import FileNode, Members, Span
from thorflow.errors import InputError

_CIFAR_PIXELS = 3 * 32 * 32
_RECORDS_AT_ONCE = 2048


def is_cifar(node: FileNode) -> bool:
    return bool(re.fullmatch(r"(data_batch_\d+|test_batch|train|test)\.bin", node.name.lower()))


def is_idx_images(node: FileNode) -> bool:
    return not node.is_folder and bool(
        re.search(r"images.idx[34].ubyte(\.gz)?$", node.name.lower())
    )


def read_cifar(
    source: Source, folder: FileNode, batches: Sequence[FileNode], beside: Sequence[FileNode]
) -> Layout:
    classes = find_class_names(source, beside)

    def samples() -> Iterator[Sample]:
        for node in batches:
            # CIFAR-100 has a coarse label before the fine one.
            head = 1 if "batch" in node.name.lower() else 2
            span = source.span(node)
            if not span.size or span.size % (record := head + _CIFAR_PIXELS):
                raise InputError(
                    f"{source.url(node)} is cut short: its records have {record} bytes."
                )
            chunks = range(0, span.size, record * _RECORDS_AT_ONCE)
            labels = b"".join(span.read(at, chunks.step)[head - 1 :: record] for at in chunks)
            places = range(head, span.size, record)
            split = source.split_of(node) or "train"
            yield from _records(
                source, node, span, split, labels, places, _CIFAR_PIXELS, _from_planes, classes
            )

    return Layout("CIFAR's binary batches", samples(), classes.names)


def read_idx(
    source: Source, folder: FileNode, files: Sequence[FileNode], beside: Sequence[FileNode]
) -> Layout:
    classes = find_class_names(source, beside)
    # Downloaders leave the packed file beside the unpacked one.
    names = {node.name for node in files}
    files = [node for node in files if node.name.removesuffix(".gz") not in names - {node.name}]
    samples = (sample for node in files for sample in _idx(source, node, beside, classes))
    return Layout("IDX files", samples, classes.names)


def _idx(
    source: Source, node: FileNode, beside: Sequence[FileNode], classes: ClassNames
) -> Iterator[Sample]:
    url = source.url(node)
    prefix = node.name.lower().rpartition("images")[0]
    partner = next(
        (n for n in beside if re.match(f"{re.escape(prefix)}labels.idx1", n.name.lower())), None
    )
    if partner is None:
        raise InputError(f"{url} has no {prefix}labels-idx1-ubyte beside it.")
    span, (count, height, width, *colour) = _idx_array(source, node, (3, 4))
    label_span, (label_count,) = _idx_array(source, partner, (1,))
    if count != label_count:
        raise InputError(f"{url} has {count} images, but {partner.name} has {label_count} labels.")
    if colour not in ([], [1], [3]) or not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"{url} holds arrays of shape {[height, width, *colour]}, not images.")
    header = f"P{6 if colour == [3] else 5} {width} {height} 255 ".encode()
    size = height * width * (colour or [1])[0]
    places = range(span.size - count * size, span.size, size)
    split = source.split_of(node) or ("test" if "t10k" in prefix else "")
    source.used.add(partner)
    labels = label_span.read(8, count)
    yield from _records(source, node, span, split, labels, places, size, header.__add__, classes)


def _idx_array(
    source: Source, node: FileNode, dimensions: tuple[int, ...]
) -> tuple[Span, list[int]]:
    span = source.span(node)
    head = span.read(0, 20).ljust(20, b"\0")
    if head[:3] != b"\0\0\x08" or head[3] not in dimensions:
        raise InputError(f"{source.url(node)} is not an IDX file of unsigned bytes.")
    shape = list(struct.unpack_from(f">{head[3]}I", head, 4))
    if span.size != 4 + 4 * len(shape) + np.prod(shape, dtype=object):
        raise InputError(f"{source.url(node)} is cut short or too long for its shape, {shape}.")
    return span, shape


def _records(
    source: Source,
    node: FileNode,
    span: Span,
    split: str,
    labels: bytes,
    places: range,
    size: int,
    to_image_file: Callable[[bytes], bytes],
    classes: ClassNames,
) -> Iterator[Sample]:
    url = source.url(node)
    volume = source.add(Members(url.removesuffix(node.name), span, to_image_file), node)
    for index, (label, place) in enumerate(zip(labels, places, strict=True)):
        record = FileNode(volume, f"{node.name}#{index}", size, node.stamp, place)
        yield Sample(split, record, classes.of(str(label), f"{url}, record {index}"))


def _from_planes(planes: bytes) -> bytes:
    return b"P6 32 32 255 " + np.frombuffer(planes, np.uint8).reshape(3, -1).T.tobytes()


READERS = (
    class_reader("cifar", is_cifar, read_cifar),
    class_reader("idx", is_idx_images, read_idx),
)
