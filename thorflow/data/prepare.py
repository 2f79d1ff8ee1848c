"""From a source to a sharded, fingerprinted dataset in the store."""

import contextlib
import io
import logging
from collections.abc import Callable, Sequence

from PIL import Image

from thorflow.data.builtin import mark_url, source_url
from thorflow.data.dataset import FINGERPRINT_VERSION, PreparedDataset, dataset_folder
from thorflow.data.image_splits import store_images
from thorflow.data.images import decode_rgb
from thorflow.data.index import write_dataset
from thorflow.data.listing import Listing, some
from thorflow.data.sharding import FORBIDDEN, MISSING
from thorflow.data.sources.catalog import Catalog, to_node
from thorflow.data.sources.notes import counted
from thorflow.data.sources.samples import is_image, printable
from thorflow.data.sources.source import Source
from thorflow.data.sources.volumes import Files
from thorflow.errors import CorruptError, InputError
from thorflow.records.dataset import ListingRecord
from thorflow.records.preparation import Preparation, Skipped
from thorflow.settings import SourceSettings
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.formats import LISTING
from thorflow.storage.leases import using

_READER_VERSION = 3
"""Raising it has every source listed again. It changes no fingerprint."""

log = logging.getLogger(__name__)


def prepare(
    source: str,
    store: str,
    *,
    validation_only: bool = False,
    settings: SourceSettings = SourceSettings(),
    report: Callable[[int, int], None] = lambda done, total: None,
    stored_side: int | None = None,
) -> Preparation:
    """Prepare the source, unless it is as it was the last time."""
    root = Folder(store)
    url, options = (
        source_url(source, root),
        settings.model_dump(include={*SourceSettings.model_fields}),
    )
    stored_side = None if validation_only else stored_side
    if stored_side:
        options["stored_side"] = stored_side
    record = f"{digest([FINGERPRINT_VERSION, _READER_VERSION, url, validation_only, options])}.json"
    with contextlib.ExitStack() as cleanup:
        catalog = Source(cleanup, url, settings, validation_only, hidden=root.url)
        catalog.notes.own_files.add(mark_url(root))
        if data := _recall(catalog, root, record):
            log.info("The data is unchanged since it was prepared.")
            log_notes(data.decisions, data.unused, data.warnings)
        else:
            listing = Listing(catalog, stored_side)
            notes = catalog.notes
            said = {*notes.decisions(), *notes.warnings()}
            log_notes(notes.decisions(), notes.unused(url), notes.warnings())
            # Before any image is read, and again when it is known which ones can be.
            _skipped(listing, settings.unusable_share)
            listing.classes()
            cleanup.enter_context(using(root, datasets=True))
            data = _prepare_listing(listing, root, settings.unusable_share, report)
            log_notes(
                [each for each in data.decisions if each not in said],
                (),
                [each for each in data.warnings if each not in said],
            )
            consulted = tuple((*place, seen) for place, seen in catalog.consulted.items())
            seen = ListingRecord(preparation=data, consulted=consulted)
            LISTING.write(root / "listings", record, seen)
    if data.skipped:
        log.warning("Skipped %d file(s): %s", len(data.skipped), _reasons(list(data.skipped)))
    return data


def log_notes(decisions: Sequence[str], unused: Sequence[Skipped], warnings: Sequence[str]) -> None:
    for sentence in decisions:
        log.info("%s", sentence)
    for entry in unused:
        log.warning("Not used: %s: %s.", entry.path, entry.reason)
    for sentence in warnings:
        log.warning("%s", sentence)


def _recall(catalog: Catalog, store: Folder, record: str) -> Preparation | None:
    seen = LISTING.read_if_whole(store / "listings", record)
    if seen is None or not catalog.is_unchanged(seen.consulted):
        return None
    # A file that was out of reach while it was read looks no different now that it is back.
    if any(file.reason.startswith((MISSING, FORBIDDEN)) for file in seen.preparation.skipped):
        return None
    try:
        PreparedDataset(store.url, seen.preparation.fingerprint).check()
    except CorruptError as error:
        log.warning("%s Preparing the data again.", error)
        return None
    return seen.preparation


def _prepare_listing(
    listing: Listing, store: Folder, unusable_share: float, report: Callable[[int, int], None]
) -> Preparation:
    skipped: list[Skipped] = []

    def check_losses() -> None:
        skipped.extend(_skipped(listing, unusable_share))
        listing.classes()

    stored = store_images(listing.catalog, store, report, check_losses, listing.stored_side)
    if stored.disputed:
        listing.catalog.notes.warn(
            f"Labels differ within {counted(stored.disputed, 'group')} of copies. "
            "The dataset's report shows them."
        )
    fingerprint, splits = write_dataset(listing, stored.journal, store)
    return Preparation(
        fingerprint=fingerprint,
        val_fingerprint=splits["val"].fingerprint,
        classes=tuple(listing.classes()),
        train_samples=splits["train"].samples if "train" in splits else 0,
        val_samples=splits["val"].samples,
        duplicates=stored.duplicates,
        skipped=tuple(skipped),
        decisions=listing.catalog.notes.decisions(),
        unused=listing.catalog.notes.unused(listing.source),
        warnings=listing.catalog.notes.warnings(),
        example_image=example_image(listing.catalog, dataset_folder(store, fingerprint)),
    )


def _skipped(listing: Listing, unusable_share: float) -> list[Skipped]:
    skipped = []
    losses: dict[str, tuple[int, list[Skipped]]] = {}
    # Which side a bad file would be dealt to is chance, so the share is that of all.
    for split in listing.splits[: 1 if listing.holds_out else None]:
        usable, lost = listing.count(f"split = '{split}' AND problem = ''"), []
        columns = "problem, line, volume, path, size"
        query = f"SELECT {columns} FROM samples WHERE split = ? AND problem != ''"
        for problem, line, *place in listing.database.execute(query, [split]):
            node = to_node(tuple(place))
            reason = f"{problem} ({line})" if line else problem
            skipped.append(Skipped(path=printable(listing.catalog.url(node)), reason=reason))
            # Notes and label files beside the images are listed, but nothing is lost with them.
            if line or is_image(node) or "#" in node.name or not usable:
                lost.append(skipped[-1])
        if not usable and not lost:
            raise InputError(f"{listing.source} has too few images to hold any out for validation.")
        losses["images" if listing.holds_out else f"{split} images"] = usable, lost
    for images, (usable, lost) in losses.items():
        if len(lost) > unusable_share * (total := usable + len(lost)):
            raise InputError(
                f"{len(lost)} of the {total} {images} in {listing.source} can't be used, "
                f"which is more than the {unusable_share:.0%} of data.unusable_share: "
                f"{_reasons(lost)}."
            )
    return skipped


def example_image(catalog: Catalog, dataset: Folder) -> str:
    query = (
        "SELECT volume, path, size, stamp, offset FROM samples WHERE split = 'val' AND problem = ''"
    )
    node = to_node(catalog.database.execute(query).fetchone())
    if isinstance(catalog.volumes[node.volume], Files):
        return printable(catalog.url(node))
    png = io.BytesIO()
    Image.fromarray(decode_rgb(catalog.read(node))).save(png, "PNG")
    dataset.write("example.png", png.getvalue())
    return dataset.url_of("example.png")


def _reasons(skipped: list[Skipped]) -> str:
    return some([f"{file.path} ({file.reason})" for file in skipped])
