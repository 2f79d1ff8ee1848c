"""A new run's relation to earlier ones: the weights it starts from, and whether it repeats one."""

import logging
import re

from thorflow.distributed.jobs import ModelRef, StoredFile
from thorflow.errors import CorruptError, InputError
from thorflow.registry.runs import Parent, Run, result_changes
from thorflow.registry.versions import ALIASES, Registry, resolve_model
from thorflow.settings import Settings
from thorflow.storage.bundle import Bundle, open_bundle
from thorflow.storage.folder import Folder
from thorflow.storage.provenance import provenance
from thorflow.training import checkpoints
from thorflow.training.trained import OPTIMIZER, WEIGHTS, open_trained

log = logging.getLogger(__name__)


def find_parent(settings: Settings) -> Parent | None:
    model = settings.train.start_from
    if model is None:
        if settings.train.frozen_stages:
            raise InputError("train.frozen_stages would keep random weights. Set train.start_from.")
        return None
    if model in ALIASES:
        if getattr(Registry(settings.store, settings.name), model).version() is None:
            log.info("%s has no %s yet, so it starts from new weights.", settings.name, model)
            if settings.train.frozen_stages:
                raise InputError(f"train.frozen_stages needs weights, but there is no {model} yet.")
            return None
        model = f"{settings.name}@{model}"
    parent = _checkpoint(model) or _published(model, settings)
    theirs, ours = (
        f"{each.name} with shortcuts {each.shortcut}"
        for each in (parent.model.model, settings.model)
    )
    if theirs != ours:
        raise InputError(
            f"train.start_from is {parent.title}, a {theirs}, but `model` is a {ours}."
        )
    theirs_input, our_input = parent.model.preprocessing, settings.data.preprocessing
    if (expected := (theirs_input.mean, theirs_input.std)) != (our_input.mean, our_input.std):
        log.warning("%s expects the mean %s and the std %s.", parent.title, *expected)
    if not settings.train.with_optimizer_state:
        return parent.model_copy(update={"optimizer_state": None})
    if parent.optimizer_state is None:
        raise InputError(
            f"train.with_optimizer_state is set, but {parent.title} has none: it was imported, "
            "or its run is past its retention."
        )
    return parent


def _published(model: str, settings: Settings) -> Parent:
    version = resolve_model(model, settings.store)
    name = version.meta["name"]
    trained = open_trained(Run(settings.store, name, version.meta["run_id"]).folder)
    # A restart of that run may have trained other weights since.
    same = trained and trained.sha256(WEIGHTS) == version.ref.weights_sha256
    state = _stored(trained, OPTIMIZER) if trained and same else None
    return Parent(
        title=str(version),
        name=name,
        version=version.number,
        model=version.ref,
        optimizer_state=state,
    )


def _checkpoint(url: str) -> Parent | None:
    if not re.search(r"/checkpoints/[0-9]+/?$", url):
        return None
    if (bundle := open_bundle(Folder(url), checkpoints.KIND, checkpoints.VERSION)) is None:
        raise InputError(f"train.start_from is {url}, but there is no such checkpoint.")
    state = _stored(bundle, checkpoints.STATE)
    model = ModelRef(weights_url=state.url, weights_sha256=state.sha256, **bundle.meta["model"])
    return Parent(title=bundle.folder.url, model=model, optimizer_state=state)


def _stored(bundle: Bundle, name: str) -> StoredFile:
    return StoredFile(url=bundle.url(name), sha256=bundle.sha256(name))


def repeated_run(settings: Settings, fingerprint: str) -> Run | None:
    """The last finished run, if it had this data, these settings and this code."""
    registry = Registry(settings.store, settings.name)
    for number in reversed(registry.numbers()):
        try:
            version = registry.find(number)
        except CorruptError:
            return None
        if version is None:
            continue
        run = Run(settings.store, settings.name, version.meta["run_id"])
        if not run.has_finished("publish"):
            continue
        before, now = Settings.model_validate(version.meta["settings"]), provenance()
        same = (
            version.meta["dataset"]["fingerprint"] == fingerprint
            and not result_changes(before, settings)
            and before.promotion == settings.promotion
            and version.meta["code"]["sha256"] == now["code"]["sha256"]
            and version.meta["packages"] == now["packages"]
        )
        return run if same else None
    return None
