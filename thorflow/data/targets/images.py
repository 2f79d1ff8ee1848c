"""What all targets of images share: the listing, the unusable files, the hold-out and the index."""

import io
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from thorflow.data.census import count_image_files
from thorflow.data.dataset import dataset_folder
from thorflow.data.image_splits import check_group_names, create_samples, store_images
from thorflow.data.images import decode_rgb
from thorflow.data.index import StoredImage, write_dataset
from thorflow.data.ledger import counted, reasons
from thorflow.data.pixel_mapping import PixelMapping
from thorflow.data.sharding import ORDER
from thorflow.data.sources.catalog import to_node
from thorflow.data.sources.samples import Sample, is_image, printable
from thorflow.data.sources.volumes import Files
from thorflow.data.targets.target import Target, Watcher, Written
from thorflow.errors import InputError
from thorflow.records.preparation import Skipped
from thorflow.storage.folder import Folder


class ImageTarget(Target):
    """A subclass parses, digests, counts and stores what an image is labelled with."""

    order = ORDER
    """SQL for the order in which a split's images are stored. It may call `target_digest`."""
    is_class = False
    """Whether `Sample.class_name` is the label itself, and not just what the hold-out goes by."""
    mean: tuple[float, float, float] | None = None

    @abstractmethod
    def samples(self) -> Iterable[Sample]:
        """With the split train or val. Their position here is `StoredImage.position`."""

    @abstractmethod
    def classes(self, images: Iterator[StoredImage]) -> Sequence[str]:
        """Asked once, when the images are stored, and before the methods below."""

    @abstractmethod
    def digest(self, position: int, class_name: str) -> bytes:
        """What an image's label adds to the fingerprint."""

    @abstractmethod
    def columns(
        self, images: Sequence[StoredImage], labels: Mapping[str, int]
    ) -> dict[str, np.ndarray]:
        """For a part of the index. Without `label`, all images have class 0."""

    def counted_as(self, image: StoredImage) -> Iterable[str]:
        """The classes whose counts it adds to."""
        return (image.class_name,)

    def identity(self, classes: Sequence[str]) -> list[Any]:
        """What the dataset's fingerprint begins with."""
        return [self.name, classes]

    def settle(self) -> None:
        """Checks or corrects the table `samples`, before any image is read."""

    def check(self) -> None:
        """Before any image is read, and again when it is known which ones can be."""
        self._unusable()

    def read(self) -> None:
        create_samples(self.source, self.samples(), by_class=self.is_class)
        self.settle()
        self._holds_out = not self.source.count_samples("split = 'val'")
        check_group_names(self.source)
        self.check()

    def write(self, store: Folder, watcher: Watcher) -> Written:
        source = self.source
        stored = store_images(source, store, watcher.progress, self.check)
        source.ledger.skipped += self._unusable()
        if stored.disputed and self.is_class:
            source.ledger.warn(
                f"Labels differ within {counted(stored.disputed, 'group')} of copies. "
                "The dataset's report shows them."
            )
        fingerprint, record = write_dataset(self, stored.journal, store, stored.mapping)
        example = self._example(dataset_folder(store, fingerprint), record)
        return Written(fingerprint, record, stored.duplicates, example, count_image_files(source))

    def _unusable(self) -> list[Skipped]:
        """Refuses more than `data.unusable_share` of them."""
        source = self.source
        skipped = []
        losses: dict[str, tuple[int, list[Skipped]]] = {}
        # Which side a bad file would be dealt to is chance, so the share is that of all.
        for split in source.splits[: 1 if self._holds_out else None]:
            usable = source.count_samples(f"split = '{split}' AND problem = ''")
            lost = []
            columns = "problem, line, volume, path, size"
            query = f"SELECT {columns} FROM samples WHERE split = ? AND problem != ''"
            for problem, line, *place in source.database.execute(query, [split]):
                node = to_node(tuple(place))
                reason = f"{problem} ({line})" if line else problem
                skipped.append(Skipped(path=printable(source.url(node)), reason=reason))
                # Notes and label files beside the images are listed, but nothing is lost with them.
                if line or is_image(node) or "#" in node.name or not usable:
                    lost.append(skipped[-1])
            losses["images" if self._holds_out else f"{split} images"] = usable, lost
        if annotations := source.ledger.skipped:
            usable = source.count_samples("problem = ''")
            losses = {"images or annotations": (usable, annotations + skipped)} | losses
        share = source.settings.unusable_share
        for kind, (usable, lost) in losses.items():
            if len(lost) > share * (total := usable + len(lost)):
                raise InputError(
                    f"{len(lost)} of the {total} {kind} in {source.location} can't be used, "
                    f"which is more than the {share:.0%} of data.unusable_share: {reasons(lost)}."
                )
        return skipped

    def _example(self, dataset: Folder, mapping: PixelMapping) -> str:
        source = self.source
        query = (
            "SELECT volume, path, size, stamp, offset FROM samples "
            "WHERE split = 'val' AND problem = ''"
        )
        node = to_node(source.database.execute(query).fetchone())
        if isinstance(source.volumes[node.volume], Files):
            return printable(source.url(node))
        png = io.BytesIO()
        Image.fromarray(decode_rgb(source.read(node), mapping)).save(png, "PNG")
        dataset.write("example.png", png.getvalue())
        return dataset.url_of("example.png")
