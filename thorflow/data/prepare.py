"""From a source to a sharded, fingerprinted dataset in the store, for any kind of target."""

import contextlib
import logging
from collections.abc import Callable

from thorflow.data.builtin import mark_url, source_url
from thorflow.data.dataset import FINGERPRINT_VERSION, PreparedDataset
from thorflow.data.ledger import MOST_NOTES, Ledger
from thorflow.data.sharding import FORBIDDEN, MISSING
from thorflow.data.sources.source import Source
from thorflow.data.targets.classes import ClassTarget
from thorflow.data.targets.target import Target, Watcher, Written
from thorflow.errors import CorruptError, InputError
from thorflow.records.dataset import ListingRecord
from thorflow.records.preparation import Preparation
from thorflow.settings import SourceSettings
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.formats import LISTING
from thorflow.storage.leases import using

_READER_VERSION = 5
"""Raising it has every source listed again. It changes no fingerprint."""
_LOGGED_SKIPPED = 10

log = logging.getLogger(__name__)


def prepare(
    location: str,
    store: str,
    make_target: Callable[[Source], Target] = ClassTarget,
    *,
    validation_only: bool = False,
    settings: SourceSettings = SourceSettings(),
    watcher: Watcher = Watcher(),
) -> Preparation:
    """Prepare the source, unless it is as it was the last time."""
    root = Folder(store)
    url = source_url(location, root)
    said: set[str] = set()
    with contextlib.ExitStack() as cleanup:
        source = Source(cleanup, url, settings, validation_only, hidden=root.url)
        source.ledger.own_files.add(mark_url(root))
        target = make_target(source)
        options = settings.model_dump(include={*SourceSettings.model_fields}), target.options()
        key = [FINGERPRINT_VERSION, _READER_VERSION, url, validation_only, target.name, options]
        record = f"{digest(key)}.json"
        if data := _recall(source, root, record):
            log.info("The data is unchanged since it was prepared.")
        else:
            try:
                target.read()
            finally:  # What was decided may explain a refusal.
                _log_news(source.ledger, said)
            with using(root, datasets=True):
                data = _summary(target.write(root, watcher), source.ledger)
            consulted = tuple((*place, seen) for place, seen in source.consulted.items())
            seen = ListingRecord(preparation=data, consulted=consulted)
            LISTING.write(root / "listings", record, seen)
    if data.refusal and not watcher.only_looks:
        raise InputError(f"{data.refusal} `thorflow prepare` makes a report that shows the copies.")
    _log_news(data, said)
    if data.files:
        log.info("Files: %s", data.files)
    for entry in data.mended[:_LOGGED_SKIPPED]:
        log.warning("Mended %s: %s.", entry.path, entry.reason)
    for entry in data.skipped[:_LOGGED_SKIPPED]:
        log.warning("Skipped %s: %s.", entry.path, entry.reason)
    if len(data.skipped) > _LOGGED_SKIPPED:
        log.warning("Skipped %d in all. The dataset's report lists more.", len(data.skipped))
    return data


def _recall(source: Source, store: Folder, record: str) -> Preparation | None:
    seen = LISTING.read_if_whole(store / "listings", record)
    if seen is None or not source.is_unchanged(seen.consulted):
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


def _summary(written: Written, ledger: Ledger) -> Preparation:
    splits = written.record.splits
    return Preparation(
        fingerprint=written.fingerprint,
        val_fingerprint=splits["val"].fingerprint,
        classes=written.record.classes,
        train_samples=splits["train"].samples if "train" in splits else 0,
        val_samples=splits["val"].samples,
        duplicates=written.duplicates,
        skipped=tuple(ledger.skipped),
        decisions=ledger.decisions,
        unused=ledger.unused,
        mended=tuple(ledger.mended[:MOST_NOTES]),
        files=written.files,
        columns=tuple(ledger.columns),
        warnings=ledger.warnings,
        refusal=ledger.refusal,
        example_image=written.example,
    )


def _log_news(notes: Ledger | Preparation, said: set[str]) -> None:
    unused = (f"Not used: {entry.path}: {entry.reason}." for entry in notes.unused)
    for sentence in (*notes.decisions, *unused, *notes.warnings):
        if sentence not in said:
            log.log(
                logging.INFO if sentence in notes.decisions else logging.WARNING, "%s", sentence
            )
            said.add(sentence)
