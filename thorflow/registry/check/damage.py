"""Reads every record and file, and restores or sets aside those that are damaged."""

import contextlib
from collections.abc import Callable
from functools import partial

from thorflow.data import builtin
from thorflow.data.dataset import dataset_folder, datasets_in, is_whole
from thorflow.data.features import feature_chunks
from thorflow.data.shards import is_damaged, stored_shards
from thorflow.errors import CorruptError, InputError
from thorflow.records.registry import Move
from thorflow.records.run import RunRecord
from thorflow.registry import best
from thorflow.registry.aliases import Alias
from thorflow.registry.check.inspection import Inspection, damage_in
from thorflow.registry.events import EventFiles
from thorflow.registry.retention import announce_pruned
from thorflow.registry.runs import RECORD, Run, all_runs
from thorflow.registry.versions import ALIASES, WEIGHTS, Registry, model_names
from thorflow.settings import Settings
from thorflow.settings.stored import to_settings
from thorflow.storage.bundle import MANIFEST, SPARE_MANIFEST, BundleFormat, is_verified
from thorflow.storage.document import parse_document
from thorflow.storage.entries import entry_name
from thorflow.storage.folder import Folder
from thorflow.storage.formats import (
    BEST_EPOCH,
    CHECKPOINT,
    CHECKPOINT_PART,
    DATASET,
    DOCUMENT_FOLDERS,
    FEATURES,
    MODEL,
    OUTPUTS,
    RUN,
    TRAINED,
)

Rebuild = Callable[[Settings], object]
"""Prepares a run's source again."""

_BY = "store check"


def check_for_damage(inspection: Inspection, rebuild: Rebuild) -> None:
    store = inspection.store
    # Models come first: a version's weights are restored from its run.
    for name in model_names(store.url):
        _check_model(inspection, Registry(store.url, name))
    for run in all_runs(store.url):
        _check_run(inspection, run)
    for name in (*DOCUMENT_FOLDERS, "retired"):
        _check_documents(inspection, store / name)
    _check_document(inspection, builtin.digits_folder(store), builtin.MARK)
    for chunk in feature_chunks(store):
        if damage := damage_in(FEATURES, chunk):
            inspection.found("damaged", chunk.url, damage, partial(inspection.set_aside, chunk.url))
    _check_datasets(inspection, rebuild)


def _check_documents(inspection: Inspection, folder: Folder) -> None:
    for path in folder.whole_files():
        _check_document(inspection, folder, path)


def _check_document(
    inspection: Inspection, folder: Folder, name: str, mend: Callable[[], str] | None = None
) -> None:
    url = folder.url_of(name)
    try:
        if name.endswith(".json") and (data := folder.read(name)) is not None:
            parse_document(data, url)
    except CorruptError as error:
        inspection.found("damaged", url, str(error), mend or partial(inspection.set_aside, url))


def _check_model(inspection: Inspection, registry: Registry) -> None:
    aliases: list[Alias] = [getattr(registry, name) for name in ALIASES]
    for alias in aliases:
        last = entry_name(alias.entries.last_number())
        _check_document(inspection, alias.folder, last, partial(_restate, inspection, alias))
        for name in set(alias.folder.children()) - {last}:
            _check_document(inspection, alias.folder, name)
    for name in ("claims", "claims-by-owner"):
        _check_documents(inspection, registry.folder / name)
    aliased = {number for alias in aliases if (number := alias.version())}
    for number in sorted({*registry.numbers()} - registry.champion.state().pruned | aliased):
        folder = registry.version_folder(number)
        damage = damage_in(MODEL, folder)
        if number in aliased and MANIFEST not in folder.children():
            damage = "An alias points at it, but it has no manifest."
        if damage:
            mend = partial(_mend_version, inspection, registry, number)
            inspection.found("damaged", folder.url, damage, mend)
        else:
            _check_document(inspection, folder, SPARE_MANIFEST)


def _restate(inspection: Inspection, alias: Alias) -> str:
    """The last entry can go only once there is a later one, or its number would be used again."""
    seen = alias.state()
    changes = {"action": "set", "reason": "Its last move was damaged.", "by": _BY, "pruned": ()}
    alias.append(seen, seen.last.model_copy(update=changes))
    moved = inspection.set_aside(alias.folder.url_of(entry_name(seen.number)))
    return f"{moved} The alias points at version {seen.last.version}."


def _mend_version(inspection: Inspection, registry: Registry, number: int) -> str:
    folder = registry.version_folder(number)
    with contextlib.suppress(CorruptError):
        if MODEL.open(folder, SPARE_MANIFEST):
            folder.write(MANIFEST, folder.read(SPARE_MANIFEST) or b"")
    try:
        bundle = registry.restored(number).bundle
    except (CorruptError, InputError):
        return _give_up_version(inspection, registry, number)
    sound = [name for name in bundle.files if is_verified(bundle.url(name), bundle.sha256(name))]
    if len(sound) == len(bundle.files):
        return "Restored from the store's other copy."
    MODEL.write(folder, {name: bundle.read(name) for name in sound}, bundle.meta, spare=True)
    for name in bundle.files.keys() - {*sound, WEIGHTS}:
        inspection.set_aside(bundle.url(name))
    return "Its weights are whole. The gate now reads its samples from its dataset."


def _give_up_version(inspection: Inspection, registry: Registry, number: int) -> str:
    def first_whole(numbers: list[int]) -> int | None:
        for other in numbers:
            folder = registry.version_folder(other)
            if other != number and MANIFEST in folder.children() and not damage_in(MODEL, folder):
                return other
        return None

    reason = f"Version {number} was damaged."
    outcome = ""
    while (seen := registry.champion.state()).last.version == number:
        heir = first_whole(seen.predecessors())
        move = Move(version=heir, action="rollback", reason=reason, by=_BY, held=seen.last.held)
        if registry.champion.append(seen, move):
            outcome += f" The champion is now version {heir}." if heir else " There is no champion."
    while (seen := registry.latest.state()).last.version == number:
        unpruned = [n for n in reversed(registry.numbers()) if not registry.is_pruned(n)]
        registry.latest.append(seen, Move(version=first_whole(unpruned), reason=reason, by=_BY))
    while not announce_pruned(registry, registry.champion.state(), [number], _BY):
        continue
    return inspection.set_aside(registry.version_folder(number).url) + outcome


def _check_run(inspection: Inspection, run: Run) -> None:
    _check_document(inspection, run.folder, RECORD, partial(_mend_run, inspection, run))
    _check_document(inspection, run.folder, "expired.json")
    for name in ("stages", "restarts"):
        _check_documents(inspection, run.folder / name)
    bundles: list[tuple[BundleFormat, Folder]] = [
        (TRAINED, run.folder / "trained"),
        (OUTPUTS, run.folder / "outputs"),
    ]
    for step in (checkpoints := run.folder / "checkpoints").children():
        ranks = [name for name in (checkpoints / step).children() if name.startswith("rank-")]
        bundles += [(CHECKPOINT_PART, checkpoints / step / rank) for rank in ranks]
        bundles.append((CHECKPOINT, checkpoints / step))
    kept = run.folder / best.FOLDER
    bundles += [(BEST_EPOCH, kept / step) for step in kept.children()]
    for url in EventFiles(run.folder).damaged():
        detail = "It differs from its checksum."
        inspection.found("damaged", url, detail, partial(inspection.set_aside, url))
    for bundle_format, folder in bundles:
        if damage := damage_in(bundle_format, folder):
            inspection.found(
                "damaged", folder.url, damage, partial(inspection.set_aside, folder.url)
            )


def _mend_run(inspection: Inspection, run: Run) -> str:
    registry = Registry(run.store, run.name)
    for version in filter(None, map(registry.find_if_readable, reversed(registry.numbers()))):
        model = version.record
        if model.run_id == run.id and model.settings and model.dataset:
            inspection.set_aside(run.folder.url_of(RECORD))
            record = RunRecord(
                settings=model.settings, fingerprint=model.dataset.fingerprint, time=model.created
            )
            RUN.write(run.folder, RECORD, record)
            return f"Written anew from the record of {version}."
    # Its checkpoints must not be continued with settings that can't be checked.
    return inspection.set_aside(run.folder.url)


def _check_datasets(inspection: Inspection, rebuild: Rebuild) -> None:
    store = inspection.store
    for checksum in sorted(stored_shards(store)):
        if is_damaged(store, checksum):
            url = (store / "shards").url_of(checksum)
            detail = "It differs from its checksum."
            inspection.found("damaged", url, detail, partial(inspection.set_aside, url))
    for fingerprint in sorted(datasets_in(store)):
        folder = dataset_folder(store, fingerprint)
        damage = damage_in(DATASET, folder)
        if not damage and MANIFEST in folder.children() and not is_whole(store.url, fingerprint):
            damage = "One of its shards is missing."
        if damage:
            mend = partial(_mend_dataset, inspection, fingerprint, rebuild)
            inspection.found("damaged", folder.url, damage, mend)


def _mend_dataset(inspection: Inspection, fingerprint: str, rebuild: Rebuild) -> str:
    store = inspection.store
    folder = dataset_folder(inspection.store, fingerprint)
    records = (run.record() for run in all_runs(store.url, with_retired=False))
    users = [record for record in records if record and record.fingerprint == fingerprint]
    if not users:
        return inspection.set_aside(folder.url)
    moved = inspection.set_aside(folder.url) if damage_in(DATASET, folder) else None
    settings = to_settings(max(users, key=lambda record: record.time).settings, "Its run")
    try:
        rebuild(settings)
        obstacle = f"{settings.data.source} has changed since."
    except InputError as error:
        obstacle = str(error)
    if is_whole(store.url, fingerprint):
        return f"Rebuilt from {settings.data.source}."
    if moved:
        return f"{moved} It can't be rebuilt: {obstacle}"
    raise CorruptError(f"It can't be rebuilt: {obstacle} The rest of it stays until it is pruned.")
