"""WebDataset shards: tar files in which KEY.jpg goes with KEY.cls."""

import json
import posixpath
from collections.abc import Iterator

from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.classes import ClassNames
from thorflow.data.sources.samples import Sample, is_image
from thorflow.data.sources.volumes import FileNode

_MOST_LABEL_BYTES = 2**20


def is_shard(catalog: Catalog, archive: FileNode) -> bool:
    first = next(filter(is_image, catalog.below(archive)), None)
    return first is not None and bool(_label(catalog, first))


def shard_samples(
    catalog: Catalog, archive: FileNode, split: str, classes: ClassNames
) -> Iterator[Sample]:
    for node in filter(is_image, catalog.below(archive)):
        label = classes.of(_label(catalog, node), catalog.url(node))
        yield Sample(split, node, label, problem="" if label else "it has no .cls file")


def _label(catalog: Catalog, image: FileNode) -> str:
    folder, key = (
        FileNode(image.volume, posixpath.dirname(image.path)),
        image.name.partition(".")[0],
    )
    if (node := catalog.child(folder, f"{key}.cls")) and 0 <= node.size <= _MOST_LABEL_BYTES:
        return catalog.read(node).decode(errors="replace").strip()
    if (node := catalog.child(folder, f"{key}.json")) and 0 <= node.size <= _MOST_LABEL_BYTES:
        try:
            label = json.loads(catalog.read(node))["label"]
        except (ValueError, KeyError, TypeError, RecursionError):
            return ""
        return str(label) if isinstance(label, int | str) else ""
    return ""
