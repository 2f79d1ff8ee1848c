"""The optimizer of a recipe that names none.

These are not the defaults of the settings' classes, because those say what a stored run means.
"""

from collections.abc import Mapping

from thorflow.recipes.parse import Assignment, parse_overrides
from thorflow.recipes.shipped import shipped_assignments
from thorflow.registry.versions import ALIASES
from thorflow.settings import Settings
from thorflow.workloads.catalog import workload_of

_FROM_NEW_WEIGHTS = {
    "name": "thor_muon",
    "rate": {"peak": 0.4, "warmup_share": 0.02},
    "momentum": 0.8,
    "nesterov": True,
}
_GENTLE = _FROM_NEW_WEIGHTS | {"rate": {"peak": 0.1, "warmup_share": 0.1}}
_RECIPE_OF_WORKLOAD = {"detection": "faster-rcnn", "tabular": "wide-deep"}
_GIVES_WAY_TO = {
    "optimizer.nesterov": "optimizer.dampening",
    "optimizer.rate.power": "optimizer.rate.shape",
}
"""Each default that the other key would contradict."""


def default_optimizer(given: Mapping[str, Assignment], network: Settings) -> dict[str, Assignment]:
    """For the keys that are not given. Of `network`, only the workload and `model.name` count."""
    if "optimizer.name" in given or "optimizer.routes" in given:
        return {}
    defaults = {each.key: each for each in _of_workload(given, network)}
    is_for_thor = any(key.startswith("optimizer.thor.") for key in given)
    if is_for_thor and not any(key.startswith("optimizer.thor.") for key in defaults):
        return {}
    return {
        key: each
        for key, each in defaults.items()
        if key not in given and _GIVES_WAY_TO.get(key) not in given
    }


def _of_workload(given: Mapping[str, Assignment], network: Settings) -> list[Assignment]:
    workload = workload_of(network).name
    if recipe := _RECIPE_OF_WORKLOAD.get(workload):
        return [each for each in shipped_assignments(recipe) if each.key.startswith("optimizer.")]
    if workload != "classification":
        return []
    # The user's function may load pretrained weights itself.
    if first_weights_given(given) or network.model.is_own:
        return list(parse_overrides({"optimizer": _GENTLE}))
    return list(parse_overrides({"optimizer": _FROM_NEW_WEIGHTS, "model.zero_init_residual": True}))


def first_weights_given(given: Mapping[str, Assignment]) -> str | None:
    """What a name's first run would start from."""
    values = {key: each.value for key, each in given.items()}
    start = values.get("train.start_from")
    if start in ALIASES:
        start = values.get("train.pretrained")
    return start if isinstance(start, str) else None
