"""From a source's files to one annotation for each image, and a reason for every other file."""

import contextlib
from collections.abc import Collection, Iterable
from typing import IO

from thorflow.data.readers.annotations import Annotation
from thorflow.data.readers.reader import Layout, layouts
from thorflow.data.sources.archives import is_archive, is_place
from thorflow.data.sources.by_products import (
    A_MASK,
    SEGMENTATION,
    is_derived,
    looks_like_mask,
    without_mask_ending,
)
from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.file_index import FileIndex, shared_start
from thorflow.data.sources.samples import is_image
from thorflow.data.sources.source import EXCLUDED, NOT_INCLUDED, Source, folder_of
from thorflow.data.sources.volumes import FileNode
from thorflow.data.sources.written_paths import path_parts, stem_of
from thorflow.data.targets.box_spool import SpooledBoxes
from thorflow.errors import InputError


class BoxListing:
    def __init__(self, source: Source, spool: IO[bytes]) -> None:
        self._source = source
        self._spool = spool
        self._places = [source.top]
        self.tree = FileIndex(source, list(source.walk(source.top, self._enters)))

    def annotations(self) -> list[Annotation]:
        """In the order of the files, whatever the format's own."""
        by_image: dict[FileNode, Annotation] = {}
        for each in self._layout().samples:
            each.boxes = SpooledBoxes(self._spool, each.boxes)
            first = by_image.get(each.image)
            by_image[each.image] = self._merged(first, each) if first else each
        source = self._source
        return [
            by_image[image]
            for image in self.tree.images
            if image in by_image and source.is_included(image) and not source.is_excluded(image)
        ]

    def account(self, annotated: Collection[FileNode], used: Collection[FileNode]) -> None:
        """Notes why each file is left out that is neither among the `used` images nor read."""
        source = self._source
        entered = set(self._places)
        for place in self._places:
            for node in Catalog.children(source, source.enter(place)):
                if node in annotated and node not in used:
                    source.leave(node, "in no split that is used")
                elif not (node in entered or node in used or node in source.used):
                    source.leave(node, self._why_unused(node))

    def _why_unused(self, node: FileNode) -> str:
        source = self._source
        if source.is_excluded(node):
            return EXCLUDED
        if reason := source.why_hidden(node) or source.explained.get(node):
            return reason
        if not is_image(node):
            return "neither an image nor among the annotations that are read"
        if not source.is_included(node):
            return NOT_INCLUDED
        return A_MASK if self._is_mask(node) else "no annotation, not even an empty one"

    def _is_mask(self, image: FileNode) -> bool:
        parts = self.tree.parts(image)
        namesakes = self.tree.named_like(without_mask_ending(stem_of(image.name)))
        return is_derived(parts) or (looks_like_mask(parts) and bool(set(namesakes) - {image}))

    def _enters(self, node: FileNode) -> bool:
        source = self._source
        twin = is_archive(node) and source.child(folder_of(node), node.name.partition(".")[0])
        if twin and twin.is_folder and not source.is_excluded(twin):
            source.explained[node] = "it is unpacked beside itself"
            return False
        if is_place(node):
            self._places.append(node)
        return is_place(node)

    def _layout(self) -> Layout:
        source = self._source
        found = layouts(source, "boxes", source.top, self.tree)
        if (first := next(found, None)) is None:
            raise self._no_boxes()
        source.ledger.lead(f"Found boxes in {first.kind}.")
        with contextlib.suppress(InputError):  # A stray file need not be sound.
            for other in found:
                source.ledger.warn(
                    f"It also has boxes in {other.kind}, which are not used. data.format chooses."
                )
        return first

    def _no_boxes(self) -> InputError:
        source = self._source
        if mask := next(filter(self._is_mask, self.tree.images), None):
            return InputError(SEGMENTATION.format(source.location, source.shown(mask)))
        named = "" if source.allows() else f" of data.format {source.settings.format}"
        return InputError(
            f"{source.location} has no boxes{named}. Give the folder or archive that holds the "
            "images and their annotations: as VOC, COCO, YOLO or CNTK, the export of LabelMe, "
            "CVAT or Label Studio, or a table with the headings filename, class, xmin, ymin, xmax "
            "and ymax."
        )

    def _merged(self, first: Annotation, second: Annotation) -> Annotation:
        """A file may spell an image's path in two ways, or repeat what another file says."""
        source = self._source
        files = [each.file for each in (first, second) if each.file]
        if _are_in_other_folders(each.written for each in (first, second)):
            worse, better = sorted((first, second), key=self._fit)
            if self._fit(worse) < self._fit(better):
                where = source.url(worse.file or worse.image)
                source.ledger.skip(where, f"its image {worse.written} is not in the source")
                return better
            if first.file == second.file:
                raise InputError(
                    f"In {source.shown(files[0])}, {first.written} and {second.written} could "
                    f"both be {source.shown(first.image)}. Put the images in those folders."
                )
        first.splits += second.splits
        if first.file == second.file:
            first.boxes = SpooledBoxes(self._spool, [*first.boxes, *second.boxes])
            return first
        first.splits += tuple(file.name for file in files)
        ours, theirs = (sorted(str(box[:2]) for box in each.boxes) for each in (first, second))
        if ours != theirs:
            raise InputError(
                f"{source.shown(*files)} give {source.shown(first.image)} different "
                "boxes. Choose with data.labels_file or data.exclude."
            )
        return first

    def _fit(self, annotation: Annotation) -> int:
        return self.tree.fit(annotation.image, annotation.written)


def _are_in_other_folders(paths: Iterable[str]) -> bool:
    ours, theirs = (path_parts(path)[-2::-1] for path in paths)
    return shared_start(ours, theirs) < min(len(ours), len(theirs))
