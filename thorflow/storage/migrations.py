"""Each function takes a record's content from one version of its format to the next.

They work on plain JSON and never change once released: the record classes may move on, and
these must still describe the old versions.
"""

import re
from typing import Any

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


def relative_to_its_settings(content: Json) -> Json:
    """Version 1 of runs and models spelled out the store's place, which their settings name."""
    settings = content["settings"]
    return without_store(content, settings["store"].removesuffix("/")) if settings else content


def relative_by_layout(content: Json) -> Json:
    """Version 1 of stages and listings did so too, and only the store's layout shows where."""
    migrated = dict(content)
    for key, value in content.items():
        if key in ("model", "preparation"):
            migrated[key] = relative_by_layout(value)
        elif key in _IN_A_STORE and (inside := re.search(f"/({_IN_A_STORE[key]})$", value)):
            migrated[key] = STORE + inside[0]
    return migrated


def empty_model_as_null(content: Json) -> Json:
    """Version 1 of a checkpoint had {} where it did not describe its model."""
    return content | {"model": content["model"] or None}
