"""From a source with boxes to a dataset. Only new images are read, but all annotations are."""

import contextlib
import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from thorflow.data.dataset import INDEX_COLUMNS, dataset_folder, is_whole
from thorflow.data.hashing import file_id
from thorflow.data.image_splits import check_group_names, create_samples, group_of, store_images
from thorflow.data.journal import PLACE, Journal
from thorflow.data.prepare import example_image, log_notes
from thorflow.data.sources.notes import counted, some
from thorflow.data.sources.samples import Sample, printable
from thorflow.data.sources.source import Source
from thorflow.errors import InputError
from thorflow.records.dataset import DatasetRecord, SplitRecord
from thorflow.records.preparation import Preparation, Skipped
from thorflow.settings import SourceSettings
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.formats import DATASET
from thorflow.storage.leases import using
from thorflow.storage.relocation import without_store
from thorflow.workloads.detection.formats.annotations import Annotation, Box, Kind
from thorflow.workloads.detection.formats.recognise import read_annotations
from thorflow.workloads.detection.formats.splits import choose_splits
from thorflow.workloads.detection.formats.tree import Tree
from thorflow.workloads.detection.mending import Mender

FORMAT = "boxes 1"
"""It goes into the fingerprint."""
NOTICES = "notices.json"
_MOST_BAD_BOXES = 0.5

log = logging.getLogger(__name__)


class _Stored(NamedTuple):
    checksum: bytes
    boxes: list[Box]
    shard: str
    place: list[int]
    url: str
    group: int

    def annotation_digest(self) -> bytes:
        boxes = [(box.name, box.corners, box.kind) for box in self.boxes]
        return hashlib.sha256(json.dumps(boxes).encode()).digest()


def prepare(
    url: str,
    store: str,
    settings: SourceSettings = SourceSettings(),
    validation_only: bool = False,
    report: Callable[[int, int], None] = lambda done, total: None,
) -> Preparation:
    root = Folder(store)
    with contextlib.ExitStack() as cleanup:
        source = Source(cleanup, url, settings, validation_only, hidden=root.url)
        tree = Tree(source)
        annotations = read_annotations(tree)
        mender = Mender(source, annotations)
        annotations = _list_samples(tree, annotations, mender)
        cleanup.enter_context(using(root, datasets=True))
        stored = store_images(source, root, report, lambda: _skipped(tree, annotations))
        skipped = _skipped(tree, annotations)
        splits = _stored(source, stored.journal, annotations, mender)
        classes = _settle_classes(source, splits, mender)
        fingerprint, records = _write(root, splits, classes)
        folder, notes = dataset_folder(root, fingerprint), source.notes
        if mender.notices:
            folder.write(
                NOTICES, json.dumps([n.model_dump() for n in mender.notices], indent=1).encode()
            )
            notes.warn(
                f"Some boxes are mended or left out. {folder.url_of(NOTICES)} lists "
                f"all {len(mender.notices):,} notices."
            )
        for notice in mender.notices:
            notes.leave(notice.path, notice.reason)
        data = Preparation(
            fingerprint=fingerprint,
            val_fingerprint=records["val"].fingerprint,
            classes=classes,
            train_samples=len(splits.get("train", ())),
            val_samples=len(splits["val"]),
            duplicates=stored.duplicates,
            skipped=skipped,
            decisions=notes.decisions(),
            unused=notes.unused(url),
            warnings=notes.warnings(),
            example_image=example_image(source, folder),
        )
    log_notes(data.decisions, data.unused, data.warnings)
    if skipped:
        log.warning("Skipped %d file(s): %s", len(skipped), _reasons(skipped))
    return data


def _list_samples(tree: Tree, annotations: list[Annotation], mender: Mender) -> list[Annotation]:
    """Those that are used, in the order of the table `samples`."""
    source = tree.source
    used = [
        pair for pair in zip(choose_splits(tree, annotations), annotations, strict=True) if pair[0]
    ]
    counts = Counter(mender.name_of(box) for _, each in used for box in each.boxes)

    def rarest_class(annotation: Annotation) -> str:
        """Holding out by it gives each class its share."""
        return min(map(mender.name_of, annotation.boxes), key=lambda n: (counts[n], n), default="")

    create_samples(
        source, (Sample(split, a.image, rarest_class(a)) for split, a in used), by_class=False
    )
    check_group_names(source)
    return [annotation for _, annotation in used]


def _skipped(tree: Tree, annotations: list[Annotation]) -> tuple[Skipped, ...]:
    source = tree.source
    rows = source.database.execute("SELECT rowid - 1, problem FROM samples WHERE problem != ''")
    lost = [
        *tree.lost,
        *((source.url(annotations[place].image), problem) for place, problem in rows),
    ]
    skipped = tuple(Skipped(path=printable(where), reason=printable(why)) for where, why in lost)
    total, share = len(annotations) + len(tree.lost), source.settings.unusable_share
    if len(skipped) > share * total:
        raise InputError(
            f"{len(skipped)} of the {total} images or annotations in {source.location} can't be "
            f"used, which is more than the {share:.0%} of data.unusable_share: {_reasons(skipped)}."
        )
    return skipped


def _stored(
    source: Source, journal: Journal, annotations: list[Annotation], mender: Mender
) -> dict[str, list[_Stored]]:
    splits: dict[str, list[_Stored]] = (
        {"val": []} if source.validation_only else {"train": [], "val": []}
    )
    query = (
        "SELECT samples.rowid - 1, split, file_sha256, group_id, shard, "
        f"{', '.join(f'stored.{name}' for name in PLACE)} "
        "FROM samples JOIN stored USING (key) WHERE problem = '' ORDER BY 1"
    )
    for index, split, checksum, group_id, shard, *place in source.database.execute(
        query
    ).fetchall():
        annotation, (_, _, height, width, _) = annotations[index], place
        boxes = mender.boxes(annotation, width, height)
        url, group = source.url(annotation.image), group_of(checksum, group_id)
        splits[split].append(_Stored(checksum, boxes, journal.shards[shard], place, url, group))
    total = sum(len(annotation.boxes) for annotation in annotations)
    if len(mender.left_out) > _MOST_BAD_BOXES * total:
        raise InputError(
            f"{len(mender.left_out):,} of the {total:,} boxes in {source.location} can't be used: "
            f"{_reasons(mender.left_out)}."
        )
    return splits


def _settle_classes(
    source: Source, splits: dict[str, list[_Stored]], mender: Mender
) -> tuple[str, ...]:
    """Those of the first split. Boxes of other classes are left out."""
    names = {
        split: {b.name for i in images for b in i.boxes if b.kind == Kind.PLAIN}
        for split, images in splits.items()
    }
    classes = next(iter(names.values()))
    for split, images in splits.items():
        if not names[split] & classes:
            unused = _reasons(source.notes.unused(source.location))
            raise InputError(
                f"{source.location} has {counted(len(images), f'{split} image')}, with no box of a "
                "class to learn. Check data.train_split, data.val_split and data.validation_share."
                + (f" Not used: {unused}." if unused else "")
            )
        for image in images:
            for box in [box for box in image.boxes if box.name not in classes]:
                mender.leave_out(box, f"no training image shows a {box.name}")
                image.boxes.remove(box)
    return tuple(sorted(classes))


def _write(
    store: Folder, splits: dict[str, list[_Stored]], classes: tuple[str, ...]
) -> tuple[str, dict[str, SplitRecord]]:
    """The fingerprint depends on the images' bytes and their boxes, not on names or formats."""
    records = {}
    for split, images in splits.items():
        images.sort(key=lambda image: (image.checksum, image.annotation_digest()))
        content = b"".join(image.checksum + image.annotation_digest() for image in images)
        records[split] = SplitRecord(
            samples=len(images),
            fingerprint=hashlib.sha256(content).hexdigest(),
            shards=tuple(dict.fromkeys(image.shard for image in images)),
            per_class=Counter(box.name for image in images for box in image.boxes),
        )
    contents = {split: record.fingerprint for split, record in records.items()}
    joined = [
        (image.checksum.hex(), image.group)
        for images in splits.values()
        for image in images
        if image.group != file_id(image.checksum)
    ]
    fingerprint = digest([FORMAT, classes, contents, *joined])
    if not is_whole(store.url, fingerprint):  # A running job may be reading the one that is there.
        files = (
            file
            for split in splits
            for file in _files(store, split, splits[split], classes, records[split].shards)
        )
        DATASET.write(
            dataset_folder(store, fingerprint),
            files,
            DatasetRecord(classes=classes, mean=None, splits=records),
        )
    return fingerprint, records


def _files(
    store: Folder, split: str, images: list[_Stored], classes: Sequence[str], shards: Sequence[str]
) -> Iterator[tuple[str, bytes]]:
    labels, numbers = (
        {name: index for index, name in enumerate(each)} for each in (classes, shards)
    )
    table = np.array([(0, numbers[image.shard], *image.place) for image in images], np.int32)
    boxes = [box for image in images for box in image.boxes]
    columns = dict(zip(INDEX_COLUMNS, table.T.copy(), strict=True)) | {
        "file_sha256": np.array([list(image.checksum) for image in images], np.uint8),
        "group": np.array([image.group for image in images], np.uint64),
        "box_digests": np.frombuffer(b"".join(i.annotation_digest()[:4] for i in images), "<i4"),
        "box_counts": np.array([len(image.boxes) for image in images], np.int32),
        "box_labels": np.array([labels[box.name] for box in boxes], np.int32),
        "box_rows": np.array([(*box.corners, box.kind) for box in boxes], np.float32),
    }
    yield f"{split}.00000.safetensors", safetensors.numpy.save(columns)
    urls = without_store([image.url for image in images], store.url)
    yield f"{split}.00000.files.json", json.dumps(urls).encode()


def _reasons(skipped: Sequence[Skipped]) -> str:
    return some([f"{each.path} ({each.reason})" for each in skipped])
