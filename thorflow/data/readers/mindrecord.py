"""MindRecord files. Only MindSpore reads them, so a child process copies their images out."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from thorflow.data.readers.class_names import ClassNames, find_class_names
from thorflow.data.readers.reader import Layout, class_reader
from thorflow.data.sources.samples import Sample
from thorflow.data.sources.source import Source
from thorflow.data.sources.volumes import FileNode, Files, Members, Span
from thorflow.errors import InputError

_UNPACKER = "thorflow.data.sources.mindrecord_unpacker"


def is_mindrecord(node: FileNode) -> bool:
    name = node.name.lower()
    return ".mindrecord" in name and not (node.is_folder or name.endswith(".db"))


def read_mindrecords(
    source: Source, folder: FileNode, files: Sequence[FileNode], beside: Sequence[FileNode]
) -> Layout:
    classes = find_class_names(source, beside)
    samples = (
        sample
        for node in files
        for sample in mindrecord_samples(source, folder, node, source.split_of(node), classes)
    )
    return Layout("MindRecord files", samples, classes.names)


def mindrecord_samples(
    source: Source, folder: FileNode, node: FileNode, split: str, classes: ClassNames
) -> Iterator[Sample]:
    url = source.url(node)
    work = Path(tempfile.mkdtemp(dir=source.scratch))
    if (index := source.child(folder, f"{node.name}.db")) is None:
        raise InputError(f"{url} has no {node.name}.db beside it, and MindSpore needs both.")
    source.used |= {node, index}
    copies = [_copy_if_remote(source, each, work) for each in (node, index)]
    command = [sys.executable, "-P", "-m", _UNPACKER, copies[0], str(work)]
    reader = subprocess.run(command, cwd=work, capture_output=True, text=True)
    if reader.returncode:
        reason = reader.stdout.strip() or reader.stderr.strip()[-300:]
        raise InputError(f"MindSpore can't read {url}: {reason}")
    images = str(work / "images")
    span = Span(Files(images), images, 0, Path(images).stat().st_size)
    volume = source.add(Members(url.removesuffix(node.name), span), node)
    offset = 0
    with (work / "records").open() as records:
        for number, (size, label) in enumerate(map(json.loads, records)):
            record = FileNode(volume, f"{node.name}#{number}", size, node.stamp, offset)
            yield Sample(split, record, classes.of(label, f"{url}, record {number}"))
            offset += size


def _copy_if_remote(source: Source, node: FileNode, work: Path) -> str:
    volume = source.volumes[node.volume]
    if isinstance(volume, Files) and volume.is_local:
        return node.path
    span = source.span(node)
    with (work / node.name).open("wb") as copy:
        span.copy_to(copy)
    return copy.name


READERS = (class_reader("mindrecord", is_mindrecord, read_mindrecords),)
