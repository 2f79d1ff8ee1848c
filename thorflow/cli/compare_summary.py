"""A comparison of two versions, as text for a person."""

from typing import Any

from thorflow.cli.summaries import Result
from thorflow.data.ledger import some
from thorflow.errors import InputError
from thorflow.records.metric import Metric
from thorflow.registry.gate.scores import Score
from thorflow.workloads.catalog import workload_named
from thorflow.workloads.report_parts import SHOWN_CLASSES

Row = tuple[str, ...]

_RECALL = Metric("recall", "Recall", number_format=".1%")
_WIDEST_COLUMN = 36


def models_compare(result: Result) -> str:
    names = ["{name}@{version}".format(**result[side]) for side in "ab"]
    sections = [
        _section("At the gate", names, *_at_the_gate(result)),
        _section("Scores", names, _scores(result), _caveats(result, names)),
        _section("Recall", names, *_by_class(result["recall"])),
        _section("Average precision", names, *_by_class(result["average_precision"])),
        _section("Settings", names, _differences(result["settings"]) or [("The same",)], []),
        _section("Data", names, _sizes(result), _data_notes(result, names)),
        _section("Origin", names, _differences(result["origin"]), []),
    ]
    return "\n\n".join(filter(None, sections))


def _section(title: str, names: list[str], rows: list[Row], notes: list[str]) -> str:
    if not (rows or notes):
        return ""
    head = (title, *names) if any(len(row) > 1 for row in rows) else (title,)
    table = [head, *((f"  {first}", *rest) for first, *rest in rows)]
    widths = [
        min(_WIDEST_COLUMN, max((len(row[at]) for row in table if at < len(row)), default=0))
        for at in range(max(map(len, table)))
    ]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join([*lines, *(f"  {note}" for note in notes)])


def _at_the_gate(result: Result) -> tuple[list[Row], list[str]]:
    a, b = (result[side]["score"] for side in "ab")
    if not (a and b and result["a"]["workload"] == result["b"]["workload"]):
        return [], []
    measure = workload_named(result["b"]["workload"]).measure_by(b["metric"])
    metric = measure.metric
    rows = [
        _score_row(metric.title, metric, {"a": a["value"], "b": b["value"]})[:3],
        (f"Unseen {measure.unit}", f"{a['samples']:,}", f"{b['samples']:,}"),
    ]
    if a["left_out"] or b["left_out"]:
        rows.append(("Left out", f"{a['left_out']:,}", f"{b['left_out']:,}"))
    if (paired := result["paired"]) is None:
        return rows, []
    gain = Score(**paired["gain"])
    noise = ", which may be noise" if gain.low < 0 < gain.high else ""
    return rows, [
        f"On the {paired['samples']:,} that they share, the second gains "
        f"{gain.show_difference(metric)}{noise}."
    ]


def _scores(result: Result) -> list[Row]:
    classes = max(result[side]["num_classes"] for side in "ab")
    declared = {m.name: m for side in "ab" for m in _metrics_of(result[side]["workload"])}
    others = [Metric(name, name) for name in result["metrics"] if name not in declared]
    return [
        _score_row(metric.title, metric, result["metrics"][metric.name])
        for metric in (*declared.values(), *others)
        if metric.name in result["metrics"] and classes >= metric.least_classes
    ]


def _metrics_of(workload: str) -> tuple[Metric, ...]:
    try:
        return workload_named(workload).metrics
    except InputError:  # It is not installed here, so its scores go by their plain names.
        return ()


def _score_row(title: str, metric: Metric, values: Result) -> Row:
    a = values["a"]
    b = values["b"]
    shown = ["none" if value is None else metric.show(value) for value in (a, b)]
    if a is None or b is None or a == b:
        return (title, *shown)
    return (title, *shown, ("+" if b > a else "") + metric.show_difference(b - a))


def _caveats(result: Result, names: list[str]) -> list[str]:
    if result["data"]["same_validation"] is False:
        return ["They were scored on different data. `thorflow evaluate` scores any on yours."]
    return [
        f"{name} was imported, and has no scores. `thorflow evaluate` gives some."
        for side, name in zip("ab", names, strict=True)
        if result[side]["dataset"] is None
    ]


def _by_class(shares: Result) -> tuple[list[Row], list[str]]:
    changed = [
        (name, values)
        for name, values in shares.items()
        if None not in values.values() and values["a"] != values["b"]
    ]
    changed.sort(key=lambda item: -abs(item[1]["b"] - item[1]["a"]))
    rows = [_score_row(name, _RECALL, values) for name, values in changed[:SHOWN_CLASSES]]
    return rows, _and_more(len(changed))


def _differences(values: Result) -> list[Row]:
    return [(key, _plain(each["a"]), _plain(each["b"])) for key, each in values.items()]


def _plain(value: Any) -> str:
    return "none" if value is None else str(value)


def _sizes(result: Result) -> list[Row]:
    datasets = [result[side]["dataset"] for side in "ab"]
    rows: list[Row] = [("Classes", *(f"{result[side]['num_classes']:,}" for side in "ab"))]
    for title, key in (("Training", "train_samples"), ("Validation", "val_samples")):
        rows.append((title, *(f"{each[key]:,}" if each else "unknown" for each in datasets)))
    if changes := result["data"]["changes"]:
        for name, counts in list(changes["per_class"].items())[:SHOWN_CLASSES]:
            a = counts["a"]
            b = counts["b"]
            rows.append((f"Class {name}", f"{a:,}", f"{b:,}", f"{b - a:+,}"))
    return rows


def _data_notes(result: Result, names: list[str]) -> list[str]:
    notes = [result["data"]["unknown"]]
    if changes := result["data"]["changes"]:
        counts = "Samples: {added:,} added, {removed:,} removed and {relabelled:,} relabelled."
        notes = [*_and_more(len(changes["per_class"])), counts.format(**changes)]
    for side, name in zip("ab", names, strict=True):
        if own := result["classes"][f"only_{side}"]:
            notes.append(f"Only {name} has {some(own, SHOWN_CLASSES)}.")
    return notes


def _and_more(classes: int) -> list[str]:
    more = classes - SHOWN_CLASSES
    return [f"{more:,} more differ by less. --json has them all."] if more > 0 else []
