"""A new run's relation to earlier ones: the weights it starts from, and whether it repeats one."""

import logging

from thorflow.errors import CorruptError, InputError
from thorflow.settings import Settings
from thorflow.store.provenance import provenance
from thorflow.store.registry import ALIASES, Registry, resolve_model
from thorflow.store.runs import Parent, Run, result_changes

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
    version = resolve_model(model, settings.store)
    if version.ref.model.name != settings.model.name:
        raise InputError(
            f"train.start_from is {version}, a {version.ref.model.name}, "
            f"but model.name is {settings.model.name}."
        )
    theirs, ours = version.ref.preprocessing, settings.data.preprocessing
    if (theirs.mean, theirs.std) != (ours.mean, ours.std):
        log.warning("%s expects the mean %s and the std %s.", version, theirs.mean, theirs.std)
    return Parent(name=version.meta["name"], version=version.number, model=version.ref)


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
