"""Finds the masks among a classifier's images, by their namesakes."""

import posixpath
import re

from thorflow.data.images import UnreadableImage, decode_image
from thorflow.data.ledger import counted
from thorflow.data.sources.by_products import (
    MASK_ENDING,
    MASK_FOLDER,
    PHOTO_FOLDER,
    SEGMENTATION,
    looks_like_mask,
)
from thorflow.data.sources.catalog import to_node
from thorflow.data.sources.samples import is_image
from thorflow.data.sources.source import Source
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

MASK = "mask"
"""The split that they get."""
_ENDING = re.compile(f"{MASK_ENDING}$".encode())
_PARALLEL_FOLDER = re.compile(f"(^|/)({MASK_FOLDER}|{PHOTO_FOLDER})(?=/)".encode())
_LEAST_TWINS = 0.05
"""The share of images with a namesake that is no longer chance."""
_MOST_COLOURS = 32
_PROBES = 5
_NODE = "volume, path, size, stamp, offset"


def refuse_other_tasks(source: Source) -> None:
    """Folders called images and masks, or images and labels, are no classes."""
    query = f"SELECT lower(class), {_NODE} FROM samples WHERE class != '' GROUP BY class"
    examples = {name: to_node(tuple(node)) for name, *node in source.database.execute(query)}
    others = [node for name, node in examples.items() if not re.fullmatch(PHOTO_FOLDER, name)]
    beside = [node for name, node in examples.items() if re.fullmatch(MASK_FOLDER, name)]
    if not beside or len(beside) < len(others) or len(others) == len(examples):
        return
    if masks := list(filter(is_image, beside)):
        raise InputError(SEGMENTATION.format(source.location, source.shown(masks[0])))
    raise InputError(
        f"{source.location} has files of annotations, such as {source.shown(beside[0])}. "
        "For boxes, use the recipe faster-rcnn, or set workload to detection."
    )


def set_masks_aside(source: Source) -> None:
    """What a table lists by its path is taken at its word."""
    database = source.database
    database.create_function("twin_key", 1, _twin_key, deterministic=True)
    database.execute(
        "CREATE TABLE twins AS SELECT group_concat(rowid) AS rows FROM samples WHERE line = '' "
        "AND split IN ('', 'train', 'val', 'test') "
        "GROUP BY volume, twin_key(path) HAVING count(*) > 1"
    )
    verdicts: list[bool] = []
    alike = 0
    example = ""
    for (rows,) in database.execute("SELECT rows FROM twins"):
        query = f"SELECT rowid, class, {_NODE} FROM samples WHERE rowid IN ({rows})"
        found = database.execute(query).fetchall()
        if len({row[1] for row in found} - {""}) > 1:  # Classes may be called mask and photo.
            continue
        twins = {node: row for row, _, *place in found if is_image(node := to_node(tuple(place)))}
        masks = [node for node in twins if _has_mask_s_name(source, node)]
        if not masks and (masks := [node for node in twins if node.name.lower().endswith(".png")]):
            if len(verdicts) < _PROBES and len(masks) < len(twins):
                verdicts.append(all(_is_flat(source, n) == (n in masks) for n in twins))
            masks = masks if all(verdicts) else []
        if 0 < len(masks) < len(twins):
            changes = [(MASK, twins[node]) for node in masks]
            database.executemany("UPDATE samples SET split = ? WHERE rowid = ?", changes)
        elif len(twins) > 1:
            alike += 1
            example = example or source.shown(*twins)
    if alike and 2 * alike >= _LEAST_TWINS * source.count_samples("problem = ''"):
        source.ledger.warn(
            f"{counted(alike, 'pair')} of images have one name, such as {example}. All are used. "
            "If some are masks or copies, leave them out with data.exclude."
        )


def _twin_key(path: bytes) -> bytes:
    """The same for a photo and its mask. A file's numbered records each keep their own."""
    if b"#" in path:
        return path
    stem = posixpath.splitext(path.lower())[0]
    return _PARALLEL_FOLDER.sub(b"", _ENDING.sub(b"", stem))


def _has_mask_s_name(source: Source, node: FileNode) -> bool:
    return looks_like_mask([part.lower() for part in source.parts(node)])


def _is_flat(source: Source, node: FileNode) -> bool:
    try:
        return decode_image(source.read(node)).getcolors(_MOST_COLOURS) is not None
    except (UnreadableImage, OSError):
        return False
