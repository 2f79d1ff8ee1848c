"""From a source of class folders to a sharded, fingerprinted dataset in the store."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable

from thorflow.data.builtin import source_folder
from thorflow.data.dataset import KIND, VERSION, PreparedDataset, dataset_folder, is_whole
from thorflow.data.earlier import Earlier
from thorflow.data.listing import Listing, SourceFile, list_source, printable
from thorflow.data.packing import PackedSplit, pack_split
from thorflow.data.shards import Shards
from thorflow.errors import CorruptError, InputError
from thorflow.settings import Section
from thorflow.store.bundle import write_bundle
from thorflow.store.document import Format, digest
from thorflow.store.folder import Folder

MAX_UNREADABLE_SHARE = 0.1
"""Of a split's files that are named as images."""

_IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm",
    ".heic", ".avif",
)  # fmt: skip
_SEEN = Format("listing", 1)

log = logging.getLogger(__name__)


class Skipped(Section):
    path: str
    reason: str


class Preparation(Section):
    fingerprint: str
    val_fingerprint: str
    classes: tuple[str, ...]
    train_samples: int
    val_samples: int
    skipped: tuple[Skipped, ...]
    example_image: str
    """A validation image, to try a model on."""


def prepare(
    source: str,
    store: str,
    *,
    validation_only: bool = False,
    report: Callable[[int, int], None] = lambda done, total: None,
) -> Preparation:
    """Prepare the source, unless its listing is one that was prepared before."""
    root = Folder(store)
    listing = list_source(source_folder(source, root), validation_only=validation_only)
    record = f"{_listing_digest(listing)}.json"
    # Without time stamps or checksums, an equal listing doesn't show equal images.
    stamped = all(file.stamp for files in listing.splits.values() for file in files)
    preparation = _recall(root, record) if stamped else None
    if preparation is None:
        preparation = _prepare_listing(listing, root, report)
        (root / "listings").write(record, _SEEN.encode(preparation.model_dump()))
    else:
        log.info("The data is unchanged since it was prepared.")
    if skipped := preparation.skipped:
        reasons = _some(f"{file.path} ({file.reason})" for file in skipped)
        log.warning("Skipped %d file(s): %s", len(skipped), reasons)
    return preparation


def _listing_digest(listing: Listing) -> str:
    checksum = hashlib.sha256(json.dumps([VERSION, listing.source.url]).encode())
    for split, files in listing.splits.items():
        for file in files:
            checksum.update(json.dumps([split, *file]).encode())
    return checksum.hexdigest()


def _recall(store: Folder, record: str) -> Preparation | None:
    try:
        content = _SEEN.read(store / "listings", record)
        if content is None:
            return None
        PreparedDataset(store.url, content["fingerprint"]).check()
    except CorruptError as error:
        log.warning("%s Preparing the data again.", error)
        return None
    return Preparation.model_validate(content)


def _prepare_listing(
    listing: Listing, store: Folder, report: Callable[[int, int], None]
) -> Preparation:
    # Before any image is read, and again when it is known which ones can be.
    _match_classes(listing.source, listing.splits)
    done, total = 0, sum(map(len, listing.splits.values()))

    def advance(files: int) -> None:
        nonlocal done
        done += files
        report(done, total)

    splits, earlier = {}, {name: Earlier(store, listing.source, name) for name in listing.splits}
    for name, files in listing.splits.items():
        splits[name] = pack_split(listing.source, files, Shards(store), earlier[name], advance)
        _check_losses(listing.source, name, splits[name])
    classes = _match_classes(listing.source, {name: split.files for name, split in splits.items()})
    fingerprints = {name: split.fingerprint() for name, split in splits.items()}
    fingerprint = digest([VERSION, fingerprints])
    if not is_whole(store.url, fingerprint):  # A running job may be reading the one that is there.
        _write_dataset(dataset_folder(store, fingerprint), classes, splits, fingerprints)
    for name, split in splits.items():
        earlier[name].replace(fingerprint, split.files)
    if (read := sum(split.files_read for split in splits.values())) < total:
        log.info("Read %d new or changed files of %d.", read, total)
    return Preparation(
        fingerprint=fingerprint,
        val_fingerprint=fingerprints["val"],
        classes=tuple(classes),
        train_samples=len(splits["train"].files) if "train" in splits else 0,
        val_samples=len(splits["val"].files),
        skipped=tuple(
            Skipped(path=printable(listing.source.url_of(file.path)), reason=reason)
            for split in splits.values()
            for file, reason in split.unreadable
        ),
        example_image=printable(listing.source.url_of(splits["val"].files[0].path)),
    )


def _write_dataset(
    folder: Folder, classes: list[str], splits: dict[str, PackedSplit], fingerprints: dict[str, str]
) -> None:
    files, summaries = {}, {}
    for name, split in splits.items():
        files[f"{name}.safetensors"] = split.index(classes)
        origins = [(file.path, file.size, file.stamp) for file in split.files]
        files[f"{name}.files.json"] = json.dumps(origins).encode()
        summaries[name] = {
            "samples": len(split.files),
            "fingerprint": fingerprints[name],
            "shards": list(split.shards),
        }
    write_bundle(folder, KIND, VERSION, files, {"classes": classes, "splits": summaries})


def _match_classes(source: Folder, splits: dict[str, list[SourceFile]]) -> list[str]:
    names = {
        split: {file.class_name for file in files if file.class_name}
        for split, files in splits.items()
    }
    if "train" not in names:
        return sorted(names["val"])
    if unknown := sorted(names["val"] - names["train"]):
        raise InputError(
            f"{source.url} has validation classes with no usable training image: "
            f"{_some(unknown)}. Add training images, or rename or remove those folders."
        )
    if len(names["train"]) < 2:
        raise InputError(
            f"{source.url} has one training class, {_some(names['train'])}. Training needs two."
        )
    return sorted(names["train"])


def _check_losses(source: Folder, name: str, split: PackedSplit) -> None:
    # Notes and label files beside the images are listed as skipped, but nothing is lost with them.
    lost = [entry for entry in split.unreadable if entry[0].path.lower().endswith(_IMAGE_SUFFIXES)]
    if not split.files:
        lost = split.unreadable
    total = len(lost) + len(split.files)
    if len(lost) > MAX_UNREADABLE_SHARE * total:
        reasons = _some(f"{printable(file.path)} ({reason})" for file, reason in lost)
        raise InputError(
            f"{len(lost)} of the {total} {name} images in {source.url} can't be used, which is "
            f"more than the limit of {MAX_UNREADABLE_SHARE:.0%}: {reasons}."
        )


def _some(items: Iterable[str], shown: int = 5) -> str:
    items = list(items)
    more = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(items[:shown]) + more
