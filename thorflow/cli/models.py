"""`thorflow models`: what each of its commands does."""

import contextlib
import getpass

from thorflow.cli.gate_scores import own_score
from thorflow.cli.moving import moving
from thorflow.cli.summaries import Result
from thorflow.errors import CorruptError, InputError
from thorflow.records.model import ModelRecord
from thorflow.records.registry import Move
from thorflow.records.results import Scores
from thorflow.registry import promotion, retention
from thorflow.registry.versions import ALIASES, ModelVersion, Registry, model_names, resolve_model
from thorflow.settings import RetentionSettings
from thorflow.storage.urls import absolute
from thorflow.workloads.catalog import measure_of


def models_list(name: str | None, store: str) -> Result:
    names = [_known(name, store).name] if name else model_names(store)
    versions = [row for each in names for row in _versions(Registry(store, each))]
    return {"store": absolute(store), "versions": versions}


def version_named(model: str, store: str) -> ModelVersion:
    """A name alone stands for its latest version."""
    return resolve_model(f"{model}@latest" if model in model_names(store) else model, store)


def models_show(model: str, store: str) -> Result:
    version = version_named(model, store)
    version.verify()
    registry = Registry(store, version.record.name)
    history = [
        {"alias": alias, **move.model_dump(include={"version", "action", "reason", "by", "time"})}
        for alias in ALIASES
        for move in getattr(registry, alias).moves()
    ]
    return {
        **version.record.model_dump(
            mode="json", exclude=set() if version.record.imported else {"imported"}
        ),
        "metrics": _flat_scores(version.record),
        "model_url": version.bundle.folder.url,
        "weights_url": version.ref.weights_url,
        "aliases": [a for a in ALIASES if getattr(registry, a).version() == version.number],
        "held": registry.champion.state().last.held,
        "history": sorted(history, key=lambda move: move["time"]),
    }


def models_promote(model: str, store: str, reason: str = "") -> Result:
    name, at, selector = model.partition("@")
    if not at:
        raise InputError(f"Say which version, as in {name}@3 or {name}@latest.")
    registry = Registry(store, name)
    number = registry.resolve(selector).number
    with moving(store, [registry.name]):
        return _moved(registry, promotion.promote(registry, number, _person(), reason))


def models_rollback(name: str, store: str, to: int | None, lift: bool, reason: str = "") -> Result:
    registry = _known(name, store)
    with moving(store, [name]):
        if lift:
            return _moved(registry, promotion.lift_hold(registry, _person(), reason))
        return _moved(registry, promotion.roll_back(registry, to, _person(), reason))


def models_prune(
    name: str, store: str, keep_versions: int | None, keep_runs: int | None, dry_run: bool
) -> Result:
    if not (keep_versions or keep_runs):
        raise InputError("Say what to keep, with --keep-versions, --keep-runs or both.")
    rules = RetentionSettings(keep_versions=keep_versions, keep_runs=keep_runs)
    name = _known(name, store).name
    with contextlib.nullcontext() if dry_run else moving(store, [name]):
        removed = retention.prune(store, name, rules, _person(), dry_run=dry_run)
    return {"name": name, "dry_run": dry_run, **removed.model_dump()}


def _flat_scores(record: ModelRecord) -> Result | None:
    """Every metric by its name, beside the fixed keys."""
    if record.metrics is None:
        return None
    scores = Scores.of(record.workload, record.metrics)
    return scores.metrics | scores.model_dump(exclude={"workload", "metrics"})


def _known(name: str, store: str) -> Registry:
    registry = Registry(store, name)
    if registry.latest.version() is None:
        raise registry.absent("latest")
    return registry


def _versions(registry: Registry) -> list[Result]:
    aliases = {alias: getattr(registry, alias).version() for alias in ALIASES}
    history = registry.champion.state()
    rows = []
    # All show the score that the gate goes by now, so that they can be compared.
    newest_first: list[ModelRecord] = []
    for number in sorted(set(registry.numbers()) - history.pruned, reverse=True):
        row = {
            "name": registry.name,
            "version": number,
            "aliases": [alias for alias in ALIASES if aliases[alias] == number],
            "held": history.last.held and history.last.version == number,
        }
        try:
            if version := registry.find(number):
                facts = version.record.model_dump(include={"created", "run_id", "workload"})
                metrics = version.record.metrics.metrics if version.record.metrics else {}
                newest_first.append(version.record)
                measure = measure_of(version.record.workload, newest_first)
                scores = {
                    "score": measure and own_score(version, measure),
                    "metrics": metrics,
                    "bytes": sum(each["bytes"] for each in version.bundle.files.values()),
                }
                rows.append(row | facts | scores)
        except CorruptError as error:
            rows.append(row | {"error": str(error)})
    return rows[::-1]


def _moved(registry: Registry, move: Move) -> Result:
    return {"name": registry.name, **move.model_dump(include={"version", "held", "reason"})}


def _person() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "a person"
