"""Every image that a store has met, so that a night examines only the new ones."""

import functools
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

import numpy as np

from thorflow.data.copies.detail import is_same_photo
from thorflow.data.copies.fingerprints import FINGERPRINT, fingerprints_of, thumbnail
from thorflow.data.copies.links import add_links, has_links, stored_links
from thorflow.data.copies.placed import PLACED, placed_images, small_pixels
from thorflow.data.copies.search import find_copies
from thorflow.data.dataset import PreparedDataset, datasets_in
from thorflow.errors import CorruptError
from thorflow.records.dataset import KnownImages
from thorflow.storage.arrays import from_text, to_text
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.formats import KNOWN_IMAGES

_PART_IMAGES = 16384
_CACHED_IMAGES = 128

log = logging.getLogger(__name__)


class CopyIndex:
    def __init__(self, store: Folder) -> None:
        self._store = store
        self._folder = store / "copies" / "images"
        self._shards: dict[str, int] = {}
        self._images = [np.zeros(0, PLACED)]
        self._fingerprints = [np.zeros(0, FINGERPRINT)]
        self._datasets: set[str] = set()
        is_whole = functools.cache(functools.partial(has_links, store))
        for name in self._folder.children():
            part = KNOWN_IMAGES.read_if_whole(self._folder, name)
            # The images of a part that is lost, or whose links are, get examined again.
            if part and (part.links is None or is_whole(part.links)):
                fingerprints = from_text(part.fingerprints, FINGERPRINT)
                self.add(from_text(part.images, PLACED), part.shards, fingerprints)
                self._datasets.update(part.datasets)
        self._known = sum(map(len, self._images))

    def add(self, images: np.ndarray, shards: Sequence[str], fingerprints: np.ndarray) -> None:
        self._images.append(self._numbered(images, shards))
        self._fingerprints.append(fingerprints)

    def links(self, present: np.ndarray, shards: Sequence[str], pool: Executor) -> np.ndarray:
        """All of the store's, once its new images are examined. `present` are the source's."""
        present = self._numbered(present, shards)
        self._add_missing(present, pool)
        datasets = sorted(datasets_in(self._store) - self._datasets)
        for fingerprint in datasets:
            for images in self._images_of(fingerprint):
                self._add_missing(images, pool)

        images = np.concatenate(self._images)
        firsts = np.sort(np.unique(images["id"], return_index=True)[1])
        known = int(np.searchsorted(firsts, self._known))
        if known < len(firsts):
            fingerprints = np.concatenate(self._fingerprints)
            self._fingerprints.clear()
            if len(firsts) < len(images):
                images = images[firsts]
                fingerprints = fingerprints[firsts]
            # The shard that an image was first stored in may be gone.
            _, ours, theirs = np.intersect1d(images["id"], present["id"], return_indices=True)
            images[ours] = present[theirs]
            pairs = self._examine(images, fingerprints, known, pool)
            links = add_links(self._store, images["id"][pairs]) if len(pairs) else None
            self._write(images[known:], fingerprints[known:], links, datasets)
        return stored_links(self._store)

    def _numbered(self, images: np.ndarray, shards: Sequence[str]) -> np.ndarray:
        numbers = [self._shards.setdefault(checksum, len(self._shards)) for checksum in shards]
        images = images.copy()
        images["shard"] = np.array(numbers, np.int32)[images["shard"]]
        return images

    def _images_of(self, fingerprint: str) -> Iterator[np.ndarray]:
        """Datasets that are older than the index have images that models were trained on."""
        try:
            dataset = PreparedDataset(self._store.url, fingerprint)
            for name, split in dataset.record.splits.items():
                if dataset.has_images(name):
                    yield self._numbered(placed_images(dataset, name), split.shards)
        except CorruptError:  # It is still being written, or being removed.
            return

    def _add_missing(self, images: np.ndarray, pool: Executor) -> None:
        """Those whose fingerprints were not taken as they were packed."""
        missing = images[~np.isin(images["id"], np.concatenate([i["id"] for i in self._images]))]
        if len(missing):
            log.info("Looking for copies among %d images that were stored before.", len(missing))
        shards = list(self._shards)

        def small(image: np.void) -> np.ndarray | None:
            pixels = small_pixels(self._store, shards, image)
            return None if pixels is None else thumbnail(pixels)

        for start in range(0, len(missing), _PART_IMAGES):
            batch = missing[start : start + _PART_IMAGES]
            thumbnails = list(pool.map(small, batch))
            self._images.append(batch[[each is not None for each in thumbnails]])
            self._fingerprints.append(fingerprints_of([t for t in thumbnails if t is not None]))

    def _examine(
        self, images: np.ndarray, fingerprints: np.ndarray, known: int, pool: Executor
    ) -> np.ndarray:
        shards = list(self._shards)
        pixels = functools.lru_cache(_CACHED_IMAGES)(
            lambda at: small_pixels(self._store, shards, images[at])
        )

        def is_copy(candidate: tuple[int, int, int, float, bool]) -> bool:
            first, second, mirror, _, is_likely = candidate
            one = pixels(first)
            other = pixels(second)
            if one is None or other is None:
                return is_likely
            return is_same_photo(one, other, mirror)

        def confirm(candidates: np.ndarray) -> Iterator[bool]:
            for start in range(0, len(candidates), _PART_IMAGES):
                yield from pool.map(is_copy, candidates[start : start + _PART_IMAGES].tolist())

        links = stored_links(self._store)
        links = links[np.isin(links, images["id"]).all(1)]
        by_id = np.argsort(images["id"])
        linked = by_id[np.searchsorted(images["id"], links, sorter=by_id)]
        return find_copies(fingerprints, known, linked, confirm)

    def _write(
        self, images: np.ndarray, fingerprints: np.ndarray, links: str | None, datasets: list[str]
    ) -> None:
        shards = list(self._shards)
        for start in range(0, len(images), _PART_IMAGES):
            end = start + _PART_IMAGES
            own = images[start:end].copy()
            numbers, own["shard"] = np.unique(own["shard"], return_inverse=True)
            part = KnownImages(
                shards=tuple(shards[number] for number in numbers),
                images=to_text(own),
                fingerprints=to_text(fingerprints[start:end]),
                links=links,
                datasets=tuple(datasets) if end >= len(images) else (),
            )
            KNOWN_IMAGES.write(self._folder, f"{digest([part.images, links])}.json", part)
