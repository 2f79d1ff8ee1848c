"""The dotted keys that the settings have."""

import difflib
import functools
import operator
from collections.abc import Iterator
from typing import Any, get_origin

from thorflow.settings import Section, Settings
from thorflow.settings.code import ARGUMENTS_OF
from thorflow.settings.stored import StoredSettings, functions_of


def _annotations(section: type[Section], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in section.model_fields.items():
        yield prefix + name, field.annotation
        if isinstance(field.default, Section):
            yield from _annotations(type(field.default), f"{prefix}{name}.")


KEYS = dict(_annotations(Settings))
SECTIONS = {key.rpartition(".")[0] for key in KEYS}
"""The keys that hold other keys. The empty one is the whole."""
MAPPING_KEYS = {key for key, annotation in KEYS.items() if get_origin(annotation) is dict}
TEXT_KEYS = {key for key, annotation in KEYS.items() if annotation in (str, str | None)}
TEXT_KEYS |= ARGUMENTS_OF.keys()
ARGUMENT_KEYS = set(ARGUMENTS_OF.values())
"""They hold a function's keywords, whose types no setting declares."""

AUTO = "auto"
NORMALIZATION = tuple(f"data.preprocessing.{key}" for key in ("mean", "std", "interpolation"))
FROM_SEARCH = ("train.start_from", "train.pretrained")
FROM_PARENT = (
    "model.name",
    *NORMALIZATION,
    "data.preprocessing.fit",
    "data.preprocessing.crop_share",
    "train.new_head",
)
FROM_DATA = (
    "data.preprocessing.size",
    "train.batch_size",
    "train.epochs",
    "train.frozen_stages",
    "train.fit_head",
    "train.balanced_loss",
    "data.augmentation.flip",
    "promotion.metric",
    "optimizer.rate.peak",
    "optimizer.rate.power",
    "optimizer.thor.interval",
    "optimizer.thor.trust_ratio",
    "model.detector.most_detections",
    "model.detector.proposals",
)


def by_key(settings: Settings) -> dict[str, Any]:
    """Every setting's value as JSON has it, by its dotted key.

    Stored settings lose the keys that name code, so that a run can never take those over.
    """
    tree = settings.model_dump(mode="json")
    code = set(functions_of(settings)) if isinstance(settings, StoredSettings) else set()
    left_out = SECTIONS | code | {ARGUMENTS_OF[key] for key in code}
    leaves = (key for key in KEYS if key not in left_out)
    values = {key: functools.reduce(operator.getitem, key.split("."), tree) for key in leaves}
    return values | dict.fromkeys(settings.automatic, AUTO)


def describe_unknown(key: str) -> str:
    same_name = [known for known in KEYS if known.split(".")[-1] == key.split(".")[-1]]
    similar = difflib.get_close_matches(key, KEYS, n=1, cutoff=0.8) or same_name
    hint = f" Did you mean {' or '.join(similar)}?" if similar else ""
    return f"there is no setting {key}.{hint}"
