"""Each command's result, as text for a person."""

import shlex
import shutil
import sysconfig
from pathlib import Path
from typing import Any

from thorflow.records.preparation import FileCounts
from thorflow.report.content import in_words, metric_rows
from thorflow.workloads.catalog import workload_named

Result = dict[str, Any]

_WORST_CLASSES = 5


def run(result: Result) -> str:
    workload = workload_named(result["workload"])
    model = f"{result['name']}@{result['version']}"
    predict = [_program(), "predict", model, result["example_image"], "--store", result["store"]]
    champion = "Yes" if result["promoted"] else "No"
    rows = [
        *metric_rows(workload, result, result["num_classes"]),
        ("Training", f"{result['steps']:,} steps in {result['train_seconds']:,.0f} s"),
        ("Champion", f"{champion}. {result['promotion_reason']}"),
        ("Weights", result["weights_url"]),
        ("Report", result["report_url"]),
        ("Run", result["run_id"]),
    ]
    heading = "Nothing has changed since" if result["unchanged"] else "Published"
    example = workload.predictions.example_input
    return f"\n{heading} {model}\n{_table(rows)}\n\nTry it on {example}:\n  {shlex.join(predict)}"


def doctor(result: Result) -> str:
    verdict = f"{result['failed']} check(s) failed." if result["failed"] else "All is well."
    return f"\n{verdict}" + (f" The report is {result['report']}" if "report" in result else "")


def rank_table(result: Result) -> str:
    return "Wrote {output}, with {ranks} devices on {servers} server(s).".format(**result)


def serve(result: Result) -> str:
    return "Stopped."


def prepare(result: Result) -> str:
    skipped = [("Skipped", f"{file['path']}: {file['reason']}") for file in result["skipped"]]
    unit = workload_named(result["workload"]).measure.unit
    return _table(
        [
            ("Classes", f"{len(result['classes']):,}"),
            ("Training", f"{result['train_samples']:,} {unit}"),
            ("Validation", f"{result['val_samples']:,} {unit}"),
            ("In both", f"{result['duplicates']:,} {unit}"),
            ("Files", str(FileCounts(**result["files"]))),
            ("Fingerprint", result["fingerprint"]),
            ("Report", result["report_url"]),
            *skipped,
        ]
    )


def evaluate(result: Result) -> str:
    accuracies = sorted(
        (score["correct"] / score["samples"], name)
        for name, score in result["per_class"].items()
        if score["samples"]
    )
    worst = ", ".join(f"{name} {share:.1%}" for share, name in accuracies[:_WORST_CLASSES])
    workload = workload_named(result["workload"])
    scores = metric_rows(workload, result, len(accuracies))
    return _table(
        [("Model", result["model"]), *scores, *([("Worst classes", worst)] if worst else [])]
    )


def predict(result: Result) -> str:
    """Without --output, they were shown as they came, and nothing else goes beside them."""
    if "output" not in result:
        return ""
    unread = f" {result['failed']:,} file(s) could not be read." if result["failed"] else ""
    unsure = f" {result['unsure']:,} of them are unsure." if "unsure" in result else ""
    return f"Wrote {result['count']:,} prediction(s) to {result['output']}.{unsure}{unread}"


def models_list(result: Result) -> str:
    width = max((len(_headline(row)) for row in result["versions"] if "score" in row), default=0)
    rows = [
        (
            f"{row['name']}@{row['version']}",
            row.get("error")
            or f"{in_words(row['created'])}  {_megabytes(row['bytes']):>9}  "
            f"{_headline(row):{width}}  {_aliases(row)}",
        )
        for row in result["versions"]
    ]
    return _table(rows) if rows else f"There are no models in {result['store']}."


def models_show(result: Result) -> str:
    workload = workload_named(result["workload"])
    scores = result["metrics"]
    values = {name: value for name, value in (scores or {}).items() if value is not None}
    classes = len(result["classes"])
    origin = result.get("imported", {}).get("url") or result["parent"] or "new weights"
    rows = [
        ("Aliases", _aliases(result) or "none"),
        ("Created", in_words(result["created"])),
        *(metric_rows(workload, scores | {"metrics": values}, classes) if scores else []),
        ("Network", f"{result['model']['name']}, from {origin}"),
        ("Classes", f"{classes:,}"),
        ("Run", result["run_id"]),
        ("Weights", f"{result['weights_url']} (checksum verified)"),
    ]
    moves = [
        f"  {in_words(move['time'])}  {move['alias']:8} → {move['version']}  by {move['by']}: "
        + move["reason"]
        for move in result["history"]
    ]
    return "\n".join([f"{result['name']}@{result['version']}", _table(rows), "History", *moves])


def models_promote(result: Result) -> str:
    return f"The champion is {result['name']}@{result['version']}. {result['reason']}"


def models_rollback(result: Result) -> str:
    hold = f" It stays until: thorflow models rollback {result['name']} --lift"
    return models_promote(result) + (hold if result["held"] else "")


def models_prune(result: Result) -> str:
    kinds = {"Versions": "versions", "Checkpoints of runs": "runs", "Datasets": "datasets"}
    rows = [(title, ", ".join(map(str, result[key])) or "none") for title, key in kinds.items()]
    return f"{'Would remove' if result['dry_run'] else 'Removed'}:\n{_table(rows)}"


def models_import(result: Result) -> str:
    return f"Published {result['name']}@{result['version']}, with {result['classes']:,} classes."


def models_export(result: Result) -> str:
    wrote = f"Wrote {result['url']}, with its classes and preprocessing in a .json beside it.\n"
    if int8 := result.get("int8"):
        slow, fast = int8["images_per_second"]
        large, small = map(_megabytes, int8["bytes"])
        return wrote + (
            f"In int8, {int8['cost']}.\nIt takes {fast:,.0f} images a second here, against "
            f"{slow:,.0f} in float32, and {small} against {large}."
        )
    return (
        wrote + f"Loaded again, its outputs differ from Thorflow's by {result['difference']:.1g}."
    )


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def store_check(result: Result) -> str:
    lines = [
        f"{problem['kind']:8}  {problem['path']}: {problem['detail']}"
        + (f"\n{'':10}{problem['outcome']}" if problem["outcome"] else "")
        for problem in result["problems"]
    ]
    repaired = sum(problem["repaired"] for problem in result["problems"])
    if not lines:
        verdict = f"All is well in {result['store']}."
    elif result["repair"]:
        verdict = f"Repaired {repaired} of {len(lines)}."
    else:
        verdict = f"Found {len(lines)}. Nothing was changed: --repair mends them."
    return "\n".join([*lines, verdict])


def _headline(version: Result) -> str:
    if (score := version["score"]) is None:
        # A workload that is not installed here can't word its scores.
        return version["workload"] if version["metrics"] else "imported"
    measure = workload_named(version["workload"]).measure_by(score["metric"])
    value = "unknown" if score["value"] is None else measure.metric.show(score["value"])
    text = f"{measure.metric.title} {value} on {score['samples']:,} {measure.unit}"
    return f"{text}, {score['left_out']:,} left out" if score["left_out"] else text


def _aliases(version: Result) -> str:
    held = {"champion": "champion (held by a rollback)"} if version["held"] else {}
    return ", ".join(held.get(alias, alias) for alias in version["aliases"])


def _table(rows: list[tuple[str, str]]) -> str:
    width = max(len(title) for title, _ in rows)
    return "\n".join(f"  {title:{width}}  {value}".rstrip() for title, value in rows)


def _program() -> str:
    """This very command, spelled so that it runs without activating its environment."""
    installed = Path(sysconfig.get_path("scripts"), "thorflow")
    on_path = shutil.which("thorflow")
    if installed.exists() and not (on_path and installed.samefile(on_path)):
        return str(installed)
    return "thorflow"
