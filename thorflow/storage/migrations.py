"""Each function takes a record's content from one version of its format to the next.

They work on plain JSON and never change once released: the record classes may move on, and
these must still describe the old versions.
"""

import re
from typing import Any

import numpy as np

from thorflow.storage.relocation import STORE, without_store

Json = dict[str, Any]

_IN_A_STORE = {
    "weights_url": r"runs/[^/]+/[^/]+/trained/[^/]+|models/[^/]+/versions/\d+/[^/]+",
    "model_url": r"models/[^/]+/versions/\d+",
    "report_url": r"models/[^/]+/versions/\d+/report\.html",
    "example_image": r"builtin/digits/val/\d/\d+\.png|datasets/[0-9a-f]{64}/example\.png",
}


def only_new_fields(content: Json) -> Json:
    """The next version adds fields whose defaults say what this one meant."""
    return content


def run_from_1(content: Json) -> Json:
    if parent := content["parent"]:
        content = content | {"parent": parent | {"model": _with_workload(parent["model"])}}
    return _relative_to_its_settings(content)


def model_from_1(content: Json) -> Json:
    metrics = content["metrics"] and _named_metrics(content["metrics"])
    return _relative_to_its_settings(_with_workload(content) | {"metrics": metrics})


def stage_from_1(content: Json) -> Json:
    if "top1" in content:
        return _named_metrics(content)
    if "model" in content:
        content = content | {"model": _with_workload(content["model"])}
    return relative_by_layout(content)


def stage_from_2(content: Json) -> Json:
    """In version 2 the gate had two outcomes."""
    if "promoted" in content:
        return content | {"outcome": "promoted" if content["promoted"] else "refused"}
    return content


def checkpoint_from_1(content: Json) -> Json:
    """Version 1 had {} where it did not describe its model."""
    return content | {"model": _with_workload(content["model"]) if content["model"] else None}


def model_from_3(content: Json) -> Json:
    """Until version 3, every model had Wide&Deep's dimensions and an image's preprocessing."""
    if not content.get("columns"):
        return content
    dimensions = {key: content["model"]["wide_deep"][key] for key in ("rows", "width", "hidden")}
    return content | {"signature": content.get("signature", {}) | dimensions, "preprocessing": None}


def holder_from_3(content: Json) -> Json:
    """A checkpoint, a stage's result or a run's parent, any of which may hold a model."""
    model = content.get("model")
    return content | {"model": model_from_3(model)} if model else content


def run_from_3(content: Json) -> Json:
    return content | {"parent": content["parent"] and holder_from_3(content["parent"])}


def checkpoint_state_from_1(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had THOR's traces from the last refresh, and did not say so."""
    return {"thor.since_inversion": np.array(False)} | state


def rank_state_from_2(state: dict[str, Any], stripe_start: int) -> dict[str, Any]:
    """Until version 2, the stripe that a rank summed had a second residual."""
    residual = state["quantized.residual"].copy()
    stripe = state["quantized.stripe"]
    residual[stripe_start : stripe_start + len(stripe)] += stripe
    return state | {"quantized.residual": residual}


def relative_by_layout(content: Json) -> Json:
    """Version 1 of stages and listings spelled out the store's place, as its layout shows."""
    migrated = dict(content)
    for key, value in content.items():
        if key in ("model", "preparation"):
            migrated[key] = relative_by_layout(value)
        elif key in _IN_A_STORE and (inside := re.search(f"/({_IN_A_STORE[key]})$", value)):
            migrated[key] = STORE + inside[0]
    return migrated


def _relative_to_its_settings(content: Json) -> Json:
    """Version 1 of runs and models spelled out the store's place, which their settings name."""
    settings = content["settings"]
    return without_store(content, settings["store"].removesuffix("/")) if settings else content


def _with_workload(model: Json) -> Json:
    return model | {"workload": "tabular" if model["columns"] else "classification"}


def _named_metrics(scores: Json) -> Json:
    """Version 1 had a field for each metric, and gave a table a top-5 of 1."""
    names = ("top1", "top5", "loss") if scores["auc"] is None else ("auc", "top1", "loss")
    groups = {
        name: {"samples": each["samples"], "metrics": {"top1": each["correct"] / each["samples"]}}
        for name, each in scores["per_class"].items()
        if each["samples"]
    }
    metrics = {name: scores[name] for name in names}
    if recalls := [each["metrics"]["top1"] for each in groups.values()]:
        metrics["macro_recall"] = sum(recalls) / len(recalls)
    return {"metrics": metrics, "samples": scores["val_samples"], "groups": groups}
