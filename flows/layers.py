"""From the training flow's parameters to overrides of its recipe."""

from collections.abc import Mapping
from typing import Any

_KEYS = {
    "data_source": "data.source",
    "model_name": "model.name",
    "optimizer_name": "optimizer.name",
    "epochs": "train.epochs",
    "batch_size": "train.batch_size",
    "device": "cluster.device",
    "ranks": "cluster.ranks",
    "start_from": "train.start_from",
}

Values = Mapping[str, Any]


def layers(parameters: Values, deployed: Values) -> list[Values]:
    """Later ones win: what a run changes wins over its deployment, and a name over `overrides`.

    Prefect replaces a deployment's whole `overrides` with a run's, so they are merged here.
    """
    named = {
        name: value
        for name, value in parameters.items()
        if name not in ("recipe", "overrides") and value not in (None, "")
    }
    before, now = (side.get("overrides") or {} for side in (deployed, parameters))
    return [
        before,
        {_KEYS.get(n, n): value for n, value in named.items() if value == deployed.get(n)},
        {key: value for key, value in now.items() if key not in before or value != before[key]},
        {_KEYS.get(n, n): value for n, value in named.items() if value != deployed.get(n)},
    ]
