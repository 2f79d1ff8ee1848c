"""`thorflow models compare`: what differs between two versions, as A and B."""

from typing import Any

from thorflow.cli.gate_scores import own_score, paired_scores
from thorflow.cli.models import version_named
from thorflow.cli.summaries import Result
from thorflow.errors import CorruptError, InputError
from thorflow.records.evaluation import Evaluation
from thorflow.registry.differences import origin_changes, setting_changes
from thorflow.registry.gate.ancestry import seen_by
from thorflow.registry.gate.changes import compare_data
from thorflow.registry.gate.measure import Measure
from thorflow.registry.versions import ModelVersion
from thorflow.settings.stored import Change
from thorflow.workloads.catalog import measure_of, workload_named

_NO_SCORES = Evaluation(metrics={}, samples=0, groups={})


def models_compare(first: str, second: str, store: str) -> Result:
    a = version_named(first, store)
    b = version_named(second, store)
    scores = [version.record.metrics or _NO_SCORES for version in (a, b)]
    newest_first = sorted((a.record, b.record), key=lambda record: record.created, reverse=True)
    measure = measure_of(b.record.workload, newest_first)
    return {
        "a": _facts(a, measure_of(a.record.workload, newest_first)),
        "b": _facts(b, measure),
        "paired": measure and paired_scores(a, b, measure),
        "metrics": _side_by_side(scores[0].metrics, scores[1].metrics),
        "recall": _by_class(scores, "top1"),
        "average_precision": _by_class(scores, "map"),
        "settings": _by_key(setting_changes(a.record, b.record)),
        "origin": _by_key(origin_changes(a.record, b.record)),
        "classes": {"only_a": _own_classes(a, b), "only_b": _own_classes(b, a)},
        "data": _data(a, b),
    }


def _facts(version: ModelVersion, measure: Measure | None) -> Result:
    record = version.record
    return {
        **record.model_dump(mode="json", include={"name", "version", "workload", "dataset"}),
        "score": measure and own_score(version, measure),
        "num_classes": len(record.classes),
        "model_url": version.bundle.folder.url,
    }


def _side_by_side(a: dict[str, Any], b: dict[str, Any]) -> Result:
    return {key: {"a": a.get(key), "b": b.get(key)} for key in a | b}


def _by_class(scores: list[Evaluation], metric: str) -> Result:
    a, b = (
        {n: g.metrics[metric] for n, g in each.groups.items() if metric in g.metrics}
        for each in scores
    )
    return _side_by_side(a, b)


def _by_key(changes: list[Change]) -> Result:
    return {change.key: {"a": change.before, "b": change.now} for change in changes}


def _own_classes(version: ModelVersion, other: ModelVersion) -> list[str]:
    theirs = set(other.record.classes)
    return [name for name in version.record.classes if name not in theirs]


def _data(a: ModelVersion, b: ModelVersion) -> Result:
    """`changes` leads from A's samples to B's. Where it is null, `unknown` says why."""
    first = a.record.dataset
    second = b.record.dataset
    same_validation = first.val_fingerprint == second.val_fingerprint if first and second else None
    result: Result = {"same_validation": same_validation, "changes": None, "unknown": None}
    if first is None or second is None:
        return result | {"unknown": "What an imported model was trained on is unknown."}
    if a.record.workload != b.record.workload:
        return result | {"unknown": "The two are of different workloads."}
    try:
        read = workload_named(a.record.workload).read_samples
        before = seen_by(a, read)
        now = seen_by(b, read)
    except (CorruptError, InputError) as error:
        return result | {"unknown": f"Their samples can't be compared: {error}"}
    assert before is not None and now is not None
    changed = compare_data(before.train + before.val, now.train + now.val)
    per_class = {
        name: {"a": counts.before, "b": counts.now}
        for name, counts in changed.largest_first()
        if counts.before != counts.now
    }
    return result | {"changes": changed.model_dump(exclude={"total"}) | {"per_class": per_class}}
