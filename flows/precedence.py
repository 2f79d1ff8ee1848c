"""From the training flow's parameters to overrides of its recipe."""

from collections.abc import Mapping
from typing import Any, NamedTuple

KEY_OF_PARAMETER = {
    "data_source": "data.source",
    "store": "store",
    "name": "name",
    "run_id": "run_id",
    "seed": "seed",
    "model_name": "model.name",
    "optimizer_name": "optimizer.name",
    "epochs": "train.epochs",
    "batch_size": "train.batch_size",
    "device": "cluster.device",
    "ranks": "cluster.ranks",
    "start_from": "train.start_from",
    "restart_from": "restart_from",
    "skip_unchanged": "skip_unchanged",
    "deadline_minutes": "deadline_minutes",
    "credentials": "credentials",
}

Values = Mapping[str, Any]


class Overrides(NamedTuple):
    """Later ones win: what a run changes over what it inherits, and a name over `overrides`."""

    inherited_overrides: Values
    inherited_named: Values
    own_overrides: Values
    own_named: Values


def stack_overrides(parameters: Values, inherited: Values) -> Overrides:
    """Prefect replaces a deployment's whole `overrides` with a run's, so they are merged here."""
    named_before = _named_values(inherited)
    named = _named_values(parameters)
    before, now = (side.get("overrides") or {} for side in (inherited, parameters))
    return Overrides(
        before,
        {key: value for key, value in named.items() if value == named_before.get(key)},
        {key: value for key, value in now.items() if key not in before or value != before[key]},
        {key: value for key, value in named.items() if value != named_before.get(key)},
    )


def _named_values(parameters: Values) -> Values:
    """The parameters that stand for one setting and are not empty, by that setting's key."""
    return {
        key: parameters[name]
        for name, key in KEY_OF_PARAMETER.items()
        if parameters.get(name) not in (None, "")
    }
