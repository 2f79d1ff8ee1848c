"""Takes an image's class from the tags in an annotation tool's export."""

import copy
from collections.abc import Callable, Iterator

from thorflow.data.readers.annotations import Annotation
from thorflow.data.readers.reader import Layout, Nodes, Reader
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.samples import Sample, class_name
from thorflow.data.sources.source import Source
from thorflow.data.sources.volumes import FileNode

_MOST_SEARCHED = 64


def tag_reader(
    name: str,
    title: str,
    is_present: Callable[[FileIndex], object],
    read: Callable[[FileIndex], Iterator[Annotation]],
) -> Reader:
    """`is_present` sees only the folder's own files, as a source of classes may be vast."""

    def read_own(source: Source, folder: FileNode, entries: Nodes) -> Layout | None:
        if not is_present(FileIndex(source, entries[:_MOST_SEARCHED])):
            return None
        before = copy.deepcopy(source.ledger), set(source.used)
        tree = FileIndex(source, list(source.walk(folder)))
        samples = [sample for each in read(tree) for sample in _samples(tree, each)]
        if not samples:  # It has only boxes, so another reader must give the classes.
            source.ledger, source.used = before
            return None
        source.named |= {"label_column": []}
        return Layout(title, samples)

    return Reader("class", (name,), read_own, doubt=2)


def _samples(tree: FileIndex, annotation: Annotation) -> Iterator[Sample]:
    source = tree.source
    names = annotation.splits or tree.parts(annotation.image)[:-1]
    split = "" if source.is_one_split else next(filter(None, map(source.split_called, names)), "")
    where = source.shown(annotation.file or annotation.image)
    for tag in annotation.tags:
        yield Sample(split, annotation.image, class_name(tag.strip()), where)
