"""A new run's relation to earlier ones: the weights it starts from, and whether it repeats one."""

import logging
import re
from collections.abc import Callable

from thorflow.errors import CorruptError, InputError
from thorflow.records.evaluation import Evaluation
from thorflow.records.model import StoredFile
from thorflow.records.preparation import Preparation
from thorflow.records.record import Record
from thorflow.records.run import Parent, Publication, TrainResult
from thorflow.registry.checkpoints import STATE
from thorflow.registry.runs import Run
from thorflow.registry.trained import OPTIMIZER, WEIGHTS, open_trained
from thorflow.registry.versions import ALIASES, ModelVersion, Registry, resolve_model
from thorflow.settings import Settings
from thorflow.settings.code import names_function
from thorflow.settings.hub import hub_name
from thorflow.settings.stored import NO_EFFECT_ON_WEIGHTS, changes, to_values
from thorflow.storage.bundle import Bundle, is_verified
from thorflow.storage.folder import Folder
from thorflow.storage.formats import CHECKPOINT
from thorflow.storage.provenance import provenance
from thorflow.storage.user_source import sources_of

_RESULTS: dict[str, type[Record]] = {
    "prepare": Preparation,
    "train": TrainResult,
    "evaluate": Evaluation,
    "publish": Publication,
}
# As `auto`, these differ between a first night and the next, though nothing has changed.
_SET_BY_A_WARM_START = {
    "train.new_head",
    "train.pretrained",
    "train.epochs",
    "optimizer.thor.interval",
}

log = logging.getLogger(__name__)


def find_parent(settings: Settings) -> Parent | None:
    model = settings.train.start_from
    if model is None:
        if settings.train.frozen_stages:
            raise InputError("train.frozen_stages would keep random weights. Set train.start_from.")
        return None
    if (first := first_weights(settings)) != model:
        if first is None and settings.train.frozen_stages:
            raise InputError(
                f"train.frozen_stages needs weights, but there is no {model} yet. "
                "Set train.pretrained."
            )
        start = first or "new weights"
        log.info("%s has no %s yet, so it starts from %s.", settings.name, model, start)
    if (parent := named_parent(settings)) is None:
        return None
    _check_fit(parent, settings)
    if not settings.train.with_optimizer_state:
        return parent.model_copy(update={"optimizer_state": None})
    if not _is_readable(parent.optimizer_state):
        lack = f"{parent.title} has none: it was imported, or its run is past its retention."
        if model not in ALIASES:
            raise InputError(f"train.with_optimizer_state is set, but {lack}")
        # Only a run can move the alias on, so an error here would come back every night.
        log.warning("Starting with a new optimizer state, because %s", lack)
        return parent.model_copy(update={"optimizer_state": None})
    return parent


def first_weights(settings: Settings) -> str | None:
    """`train.start_from`, or `train.pretrained` while that alias has nothing to start from."""
    train = settings.train
    if train.start_from not in ALIASES:
        return train.start_from
    registry = Registry(settings.store, settings.name)
    version = _usable_version(registry, train.start_from, warn=lambda *_: None)
    return train.start_from if version else train.pretrained


def named_parent(settings: Settings) -> Parent | None:
    """Whether it fits or not. One from the hub must have been fetched."""
    model = settings.train.start_from
    if model in ALIASES:
        if version := _usable_version(Registry(settings.store, settings.name), model):
            return _published(version)
        model = settings.train.pretrained
    if model is None:
        return None
    if name := hub_name(model):
        return _published(Registry(settings.store, name.stored_as).resolve("latest"))
    return _checkpoint(model) or _published(resolve_model(model, settings.store))


def repeated_run(
    settings: Settings, fingerprint: str, automatic: frozenset[str] = frozenset()
) -> Run | None:
    """The last finished run, if it had this data, these settings and this code."""
    registry = Registry(settings.store, settings.name)
    for number in reversed(registry.numbers()):
        try:
            version = registry.find(number)
        except CorruptError:
            return None
        if version is None:
            continue
        record = version.record
        run = Run(settings.store, settings.name, version.record.run_id)
        if not (record.settings and record.dataset and run.has_finished("publish")):
            continue
        ignored = set(NO_EFFECT_ON_WEIGHTS) - {"promotion"}
        is_warm_start = (record.parent or "").startswith(f"{settings.name}@")
        if settings.train.start_from in ALIASES and not is_warm_start:
            ignored |= _SET_BY_A_WARM_START & automatic
        now = provenance()
        same = (
            record.dataset.fingerprint == fingerprint
            and not changes(record.settings, to_values(settings), ignored)
            and record.code.sha256 == now["code"]["sha256"]
            and not (record.training and record.training.earlier_code)
            and record.packages == now["packages"]
            and record.sources == sources_of(settings)
        )
        return run if same and _is_intact(registry, number, run) else None
    return None


def _is_intact(registry: Registry, number: int, run: Run) -> bool:
    """If not, the night trains again, and so replaces what was lost."""
    try:
        registry.restored(number)
    except CorruptError:
        return False
    return all(run.result(stage, result_type) for stage, result_type in _RESULTS.items())


def _usable_version(
    registry: Registry, alias: str, warn: Callable[..., None] = log.warning
) -> ModelVersion | None:
    """The alias's version or, if that is damaged, the newest earlier champion that is not."""
    if (number := getattr(registry, alias).version()) is None:
        return None
    try:
        return registry.restored(number)
    except (CorruptError, InputError) as error:
        warn("%s@%s can't be started from. %s", registry.name, alias, error)
    champions = registry.champion.state()
    for earlier in [champions.last.version, *champions.predecessors()]:
        try:
            if earlier not in (None, number):
                version = registry.restored(earlier)
                warn("Starting from %s instead.", version)
                return version
        except (CorruptError, InputError):
            continue
    return None


def _check_fit(parent: Parent, settings: Settings) -> None:
    theirs = f"{parent.model.model.name} with shortcuts {parent.model.model.shortcut}"
    ours = f"{settings.model.name} with shortcuts {settings.model.shortcut}"
    # Whether two networks of the user's fit shows only in their parameters.
    both_own = settings.model.is_own and names_function(parent.model.model.name)
    if theirs != ours and not both_own:
        is_first_night = first_weights(settings) != settings.train.start_from
        key = "train.pretrained" if is_first_night else "train.start_from"
        raise InputError(f"{key} is {parent.title}, a {theirs}, but `model` is a {ours}.")
    used = parent.model.preprocessing
    asked = settings.data.preprocessing
    if used and (used.mean, used.std) != (asked.mean, asked.std):
        log.warning("%s expects the mean %s and the std %s.", parent.title, used.mean, used.std)


def _published(version: ModelVersion) -> Parent:
    record = version.record
    run = Run(version.bundle.folder.store, record.name, record.run_id)
    trained = open_trained(run.folder)
    # A restart of that run may have trained other weights since.
    if trained and WEIGHTS in trained.files:
        checksum = trained.sha256(WEIGHTS)
    else:
        result = run.result("train", TrainResult)
        checksum = result.model.weights_sha256 if result else ""
    same = checksum == version.ref.weights_sha256 and trained and OPTIMIZER in trained.files
    return Parent(
        title=str(version),
        name=record.name,
        version=version.number,
        model=version.ref,
        optimizer_state=_stored(trained, OPTIMIZER) if trained and same else None,
    )


def _checkpoint(url: str) -> Parent | None:
    if not re.search(r"/checkpoints/[0-9]+/?$", url):
        return None
    bundle = CHECKPOINT.open(Folder(url))
    if bundle is None or bundle.meta.model is None:
        raise InputError(f"train.start_from is {url}, but there is no such checkpoint.")
    state = _stored(bundle, STATE)
    model = bundle.meta.model.with_weights(state.url, state.sha256)
    return Parent(title=bundle.folder.url, model=model, optimizer_state=state)


def _stored(bundle: Bundle, name: str) -> StoredFile:
    return StoredFile(url=bundle.url(name), sha256=bundle.sha256(name))


def _is_readable(file: StoredFile | None) -> bool:
    return file is not None and is_verified(file.url, file.sha256)
