"""The target of an image that shows any number of objects, each with a class and a box."""

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thorflow.data.dataset import dataset_folder
from thorflow.data.index import StoredImage
from thorflow.data.ledger import counted, reasons
from thorflow.data.readers.annotations import Box, Kind
from thorflow.data.readers.box_splits import choose_splits
from thorflow.data.sources.samples import Sample
from thorflow.data.targets.box_listing import BoxListing
from thorflow.data.targets.box_spool import SpooledBoxes
from thorflow.data.targets.box_validator import BoxValidator
from thorflow.data.targets.images import ImageTarget
from thorflow.data.targets.target import Watcher, Written
from thorflow.errors import InputError
from thorflow.storage.folder import Folder

NOTICES = "notices.json"
_MOST_BAD_BOXES = 0.5


class BoxTarget(ImageTarget):
    name = "boxes"
    order = "file_sha256, target_digest(samples.rowid - 1, class)"

    def samples(self) -> Iterable[Sample]:
        source = self.source
        source.open()
        source.find_named(source.top, ["labels_file", "classes_file"])
        source.check_named(["labels_file", "classes_file"])
        self._spool = source.scratch_file()
        listing = BoxListing(source, self._spool)
        annotations = listing.annotations()
        self._validator = validator = BoxValidator(source, annotations)
        splits = choose_splits(listing.tree, annotations)
        self._annotations = list(itertools.compress(annotations, splits))
        listing.account(*({each.image for each in own} for own in (annotations, self._annotations)))
        names = [tuple(map(validator.name_of, each.boxes)) for each in self._annotations]
        counts = Counter(itertools.chain.from_iterable(names))
        # Holding an image out by its rarest class gives each class its share.
        rarest = (min(own, key=lambda name: (counts[name], name), default="") for own in names)
        images = (annotation.image for annotation in self._annotations)
        return map(Sample, filter(None, splits), images, rarest)

    def check(self) -> None:
        super().check()
        if not self.source.count_samples("problem = ''"):
            raise InputError(
                f"No annotation in {self.source.location} names an image that can be used. "
                f"Not used: {reasons(self.source.ledger.unused) or 'nothing'}."
            )

    def classes(self, images: Iterator[StoredImage]) -> Sequence[str]:
        """Those of the first split. Boxes of other classes are left out."""
        source = self.source
        validator = self._validator
        self._boxes: dict[int, Collection[Box]] = {}
        shown: dict[str, set[str]] = {split: set() for split in source.splits}
        for image in images:
            boxes = validator.boxes(self._annotations[image.position], image.width, image.height)
            self._boxes[image.position] = SpooledBoxes(self._spool, boxes)
            shown[image.split] |= {box.name for box in boxes if box.kind == Kind.PLAIN}
        total = sum(len(annotation.boxes) for annotation in self._annotations)
        if len(validator.left_out) > _MOST_BAD_BOXES * total:
            raise InputError(
                f"{len(validator.left_out):,} of the {total:,} boxes in {source.location} can't be "
                f"used: {reasons(validator.left_out)}."
            )
        classes = shown[source.splits[0]]
        for split, names in shown.items():
            if not names & classes:
                count = source.count_samples(f"split = '{split}' AND problem = ''")
                unused = reasons(source.ledger.unused)
                raise InputError(
                    f"{source.location} has {counted(count, f'{split} image')}, with no "
                    "box of a class to learn. Check data.train_split, data.val_split and "
                    "data.validation_share." + (f" Not used: {unused}." if unused else "")
                )
        for position, spooled in self._boxes.items():
            if unknown := [box for box in spooled if box.name not in classes]:
                for box in unknown:
                    validator.leave_out(box, f"no training image shows a {box.name}")
                self._boxes[position] = [box for box in spooled if box.name in classes]
        return sorted(classes)

    def digest(self, position: int, class_name: str) -> bytes:
        boxes = [(box.name, box.corners, box.kind) for box in self._boxes[position]]
        return hashlib.sha256(json.dumps(boxes).encode()).digest()

    def counted_as(self, image: StoredImage) -> Iterable[str]:
        return [box.name for box in self._boxes[image.position]]

    def columns(
        self, images: Sequence[StoredImage], labels: Mapping[str, int]
    ) -> dict[str, np.ndarray]:
        of_images = [self._boxes[image.position] for image in images]
        boxes = list(itertools.chain.from_iterable(of_images))
        digests = b"".join(self.digest(image.position, "")[:4] for image in images)
        rows = [(*box.corners, box.kind) for box in boxes]
        return {
            "box_digests": np.frombuffer(digests, "<i4"),
            "box_counts": np.array(list(map(len, of_images)), np.int32),
            "box_labels": np.array([labels[box.name] for box in boxes], np.int32),
            "box_rows": np.array(rows, np.float32).reshape(-1, 5),
        }

    def identity(self, classes: Sequence[str]) -> list[Any]:
        return ["boxes 1", classes]

    def write(self, store: Folder, watcher: Watcher) -> Written:
        written = super().write(store, watcher)
        ledger = self.source.ledger
        if notices := [*self._validator.left_out, *ledger.mended]:
            folder = dataset_folder(store, written.fingerprint)
            folder.write(NOTICES, json.dumps([n.model_dump() for n in notices], indent=1).encode())
            ledger.warn(
                f"Some boxes are mended or left out. {folder.url_of(NOTICES)} lists "
                f"all {len(notices):,} notices."
            )
        for notice in self._validator.left_out:
            ledger.leave(notice.path, notice.reason)
        return written
