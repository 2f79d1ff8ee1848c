"""The target of an image that shows any number of objects, each with a class and a box."""

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thorflow.data.dataset import dataset_folder
from thorflow.data.index import StoredImage
from thorflow.data.ledger import counted, reasons
from thorflow.data.readers.annotations import Annotation, Box, Kind
from thorflow.data.readers.box_splits import choose_splits
from thorflow.data.readers.reader import Layout, Nodes, layouts
from thorflow.data.sources.archives import is_archive, is_place
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.samples import Sample
from thorflow.data.sources.source import folder_of
from thorflow.data.sources.volumes import FileNode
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
        files = [
            node for node in source.walk(source.top, self._enters) if not source.is_excluded(node)
        ]
        tree = FileIndex(source, files)
        annotations = self._one_for_each_image(tree, self._layout(files).samples)
        self._validator = validator = BoxValidator(source, annotations)
        splits = choose_splits(tree, annotations)
        self._annotations = list(itertools.compress(annotations, splits))
        names = [list(map(validator.name_of, each.boxes)) for each in self._annotations]
        counts = Counter(itertools.chain.from_iterable(names))
        # Holding an image out by its rarest class gives each class its share.
        rarest = (min(own, key=lambda name: (counts[name], name), default="") for own in names)
        images = (annotation.image for annotation in self._annotations)
        return map(Sample, filter(None, splits), images, rarest)

    def classes(self, images: Iterator[StoredImage]) -> Sequence[str]:
        """Those of the first split. Boxes of other classes are left out."""
        source = self.source
        validator = self._validator
        self._boxes: dict[int, list[Box]] = {}
        splits: dict[str, list[list[Box]]] = {split: [] for split in source.splits}
        for image in images:
            boxes = validator.boxes(self._annotations[image.position], image.width, image.height)
            self._boxes[image.position] = boxes
            splits[image.split].append(boxes)
        total = sum(len(annotation.boxes) for annotation in self._annotations)
        if len(validator.left_out) > _MOST_BAD_BOXES * total:
            raise InputError(
                f"{len(validator.left_out):,} of the {total:,} boxes in {source.location} can't be "
                f"used: {reasons(validator.left_out)}."
            )
        classes = _plain_names(splits[source.splits[0]])
        for split, of_images in splits.items():
            if not _plain_names(of_images) & classes:
                unused = reasons(source.ledger.unused)
                raise InputError(
                    f"{source.location} has {counted(len(of_images), f'{split} image')}, with no "
                    "box of a class to learn. Check data.train_split, data.val_split and "
                    "data.validation_share." + (f" Not used: {unused}." if unused else "")
                )
        for boxes in self._boxes.values():
            for box in [box for box in boxes if box.name not in classes]:
                validator.leave_out(box, f"no training image shows a {box.name}")
                boxes.remove(box)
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
        if notices := self._validator.notices:
            folder = dataset_folder(store, written.fingerprint)
            folder.write(NOTICES, json.dumps([n.model_dump() for n in notices], indent=1).encode())
            self.source.ledger.warn(
                f"Some boxes are mended or left out. {folder.url_of(NOTICES)} lists "
                f"all {len(notices):,} notices."
            )
        for notice in notices:
            self.source.ledger.leave(notice.path, notice.reason)
        return written

    def _enters(self, node: FileNode) -> bool:
        twin = is_archive(node) and self.source.child(folder_of(node), node.name.partition(".")[0])
        if twin and twin.is_folder and not self.source.is_excluded(twin):
            self.source.ledger.leave(self.source.url(node), "it is unpacked beside itself")
            return False
        return is_place(node)

    def _layout(self, files: Nodes) -> Layout:
        source = self.source
        if not (found := list(layouts(source, self.name, source.top, files))):
            named = "" if source.allows() else f" of data.format {source.settings.format}"
            raise InputError(
                f"{source.location} has no boxes{named}. Give the folder or archive that holds the "
                "images and their annotations: VOC's XML, COCO's JSON, YOLO's text files, CNTK's "
                "ROI files, or a CSV file with filename, class, xmin, ymin, xmax and ymax."
            )
        source.ledger.lead(f"Found boxes in {found[0].kind}.")
        if others := " and ".join(layout.kind for layout in found[1:]):
            source.ledger.warn(
                f"It also has boxes in {others}, which are not used. data.format chooses."
            )
        return found[0]

    def _one_for_each_image(
        self, tree: FileIndex, annotations: Iterable[Annotation]
    ) -> list[Annotation]:
        source = self.source
        by_image: dict[FileNode, Annotation] = {}
        for annotation in annotations:
            first = by_image.setdefault(annotation.image, annotation)
            if first is not annotation:
                self._merge(first, annotation)
        if unlabelled := [image for image in tree.images if image not in by_image]:
            images = f"{counted(len(unlabelled), 'image')}, such as {source.shown(unlabelled[0])}"
            source.ledger.leave(source.location, f"{images}: no annotation, not even an empty one")
        included = [each for each in by_image.values() if source.is_included(each.image)]
        if excluded := len(by_image) - len(included):
            source.ledger.leave(
                source.location, f"{counted(excluded, 'image')}: left out by data.include"
            )
        return included

    def _merge(self, first: Annotation, second: Annotation) -> None:
        """A file may spell an image's path in two ways, or repeat what another file says."""
        files = [each.file for each in (first, second) if each.file]
        first.splits |= second.splits | {file.name for file in files}
        ours, theirs = (sorted(str(box[:2]) for box in each.boxes) for each in (first, second))
        if first.file == second.file:
            first.boxes += second.boxes
        elif ours != theirs:
            raise InputError(
                f"{self.source.shown(*files)} give {self.source.shown(first.image)} different "
                "boxes. Choose with data.labels_file or data.exclude."
            )


def _plain_names(of_images: list[list[Box]]) -> set[str]:
    return {box.name for boxes in of_images for box in boxes if box.kind == Kind.PLAIN}
