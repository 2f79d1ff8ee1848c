"""What an export says of its model, in its metadata and in a JSON file beside it."""

import contextlib
import json
import math
from typing import Any

from pydantic import ValidationError

from thorflow.errors import InputError
from thorflow.models.family import find_family
from thorflow.records.model import ModelSpec
from thorflow.settings.code import names_function

_ALWAYS = ("model", "classes", "preprocessing")
OF_IMAGES = ("classification", "multilabel", "regression")
"""The workloads whose models are one network, which can be imported."""


def describe(model: ModelSpec) -> dict[str, Any]:
    optional = [key for key in ("signature", "calibration") if getattr(model, key)]
    optional += ["workload"] * (model.workload in OF_IMAGES[1:])
    return model.model_dump(mode="json", include={*_ALWAYS, *optional})


def as_metadata(model: ModelSpec) -> dict[str, str]:
    return {name: json.dumps(value) for name, value in describe(model).items()}


def described_in_weights(data: bytes, origin: str) -> ModelSpec | None:
    """None unless these are safetensors that Thorflow exported."""
    values: dict[str, Any] = {}
    with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        metadata = header["__metadata__"]
        values = {
            key: metadata[key] for key in (*_ALWAYS, "calibration", "workload") if key in metadata
        }
    if not _is_ours(values):
        return None
    try:
        parsed = {key: json.loads(text) for key, text in values.items()}
    except (ValueError, TypeError, RecursionError) as error:
        raise _damaged(origin, str(error)) from error
    return _checked(parsed, origin)


def described_in_json(data: bytes, origin: str) -> ModelSpec | None:
    """None if another program wrote it."""
    try:
        values = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise _damaged(origin, str(error)) from error
    return _checked(values, origin) if _is_ours(values) else None


def _is_ours(values: Any) -> bool:
    return isinstance(values, dict) and all(key in values for key in _ALWAYS)


def _checked(values: dict[str, Any], origin: str) -> ModelSpec:
    try:
        model = ModelSpec.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise _damaged(origin, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error
    if not (find_family(model.model.name) or names_function(model.model.name)):
        raise _damaged(origin, f"there is no network {model.model.name!r:.60}")
    if model.workload not in OF_IMAGES or (
        model.workload == "regression" and not model.calibration
    ):
        raise _damaged(origin, f"it is no whole model of the workload {model.workload!r:.60}")
    if model.preprocessing is None:
        raise _damaged(origin, "it has no preprocessing")
    fewest = 2 if model.workload == "classification" else 1
    if len(set(model.classes)) != len(model.classes) or len(model.classes) < fewest:
        raise _damaged(origin, "it needs two or more classes with different names")
    if (given := model.calibration) and not (
        len(given.offsets) == len(given.decision_offsets) == len(model.classes)
        and given.scale > 0
        and all(map(math.isfinite, (given.scale, *given.offsets, *given.decision_offsets)))
        and all(0 <= each.correct <= each.samples >= each.groups > 0 for each in given.levels)
    ):
        raise _damaged(origin, "its calibration does not fit its classes")
    return model


def _damaged(origin: str, reason: str) -> InputError:
    return InputError(f"The model's description in {origin} is damaged: {reason}.")
