"""Reads single images from a store, without fetching the rest of their shards."""

from collections.abc import Sequence

import numpy as np

from thorflow.data.copies.alignment import resized
from thorflow.data.copies.detail import SIDE
from thorflow.data.dataset import INDEX_COLUMNS, PreparedDataset, as_picture
from thorflow.data.hashing import file_ids
from thorflow.data.images import Encoded, UnreadableImage, decode_image
from thorflow.data.pixel_mapping import EACH_ITS_OWN, PixelMapping
from thorflow.storage.folder import Folder

PLACED = np.dtype([("id", "<u8"), *((name, "<i4") for name in INDEX_COLUMNS[1:])])
"""An image, and where it is stored. `shard` is a place in a list of checksums."""


def placed_images(dataset: PreparedDataset, split: str) -> np.ndarray:
    index = dataset.index(split, ("file_sha256", *INDEX_COLUMNS[1:]))
    columns = [file_ids(index.pop("file_sha256")), *index.values()]
    return np.asarray(np.rec.fromarrays(columns, dtype=PLACED))


def small_pixels(
    store: Folder, shards: Sequence[str], image: np.void, mapping: PixelMapping = EACH_ITS_OWN
) -> np.ndarray | None:
    """No larger than it takes to compare them. None if they are gone."""
    _, shard, offset, length, height, width, raw = image.item()
    path = f"{store.path}/shards/{shards[shard]}"
    try:
        data = store.filesystem.cat_file(path, start=offset, end=offset + length)
        if len(data) < length:
            return None
        picture = as_picture(data, height, width, raw)
        if isinstance(picture, Encoded):
            picture = decode_image(data, mapping, shrink=min(height, width) // SIDE)
    except (FileNotFoundError, UnreadableImage):
        return None
    shape = np.multiply((height, width), min(1, SIDE / min(height, width)))
    return resized(np.asarray(picture), np.minimum(shape.round(), 4 * SIDE))
