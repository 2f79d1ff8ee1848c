"""WebDataset shards: tar files in which KEY.jpg goes with KEY.cls."""

import json
from collections.abc import Iterator

from thorflow.data.readers.class_names import ClassNames
from thorflow.data.sources.archives import is_archive
from thorflow.data.sources.samples import Sample, is_image
from thorflow.data.sources.source import Source, folder_of
from thorflow.data.sources.volumes import FileNode

_MOST_LABEL_BYTES = 2**20


def is_shard(source: Source, place: FileNode) -> bool:
    if not (is_archive(place) and source.allows("webdataset")):
        return False
    first = next(filter(is_image, source.below(source.enter(place))), None)
    return first is not None and bool(_label(source, first))


def shard_samples(
    source: Source, archive: FileNode, split: str, classes: ClassNames
) -> Iterator[Sample]:
    source.used.add(source.holders[archive.volume])
    source.ledger.decide("The archives are WebDataset shards.")
    for node in filter(is_image, source.below(archive)):
        label = classes.of(_label(source, node), source.url(node))
        yield Sample(split, node, label, problem="" if label else "it has no .cls file")


def _label(source: Source, image: FileNode) -> str:
    folder = folder_of(image)
    key = image.name.partition(".")[0]
    if (node := source.child(folder, f"{key}.cls")) and 0 <= node.size <= _MOST_LABEL_BYTES:
        return source.read(node).decode(errors="replace").strip()
    if (node := source.child(folder, f"{key}.json")) and 0 <= node.size <= _MOST_LABEL_BYTES:
        try:
            label = json.loads(source.read(node))["label"]
        except (ValueError, KeyError, TypeError, RecursionError):
            return ""
        return str(label) if isinstance(label, int | str) else ""
    return ""
