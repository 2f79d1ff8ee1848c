"""Builds a recipe's optimizer in a rank, as training does but without data, to see it refuse."""

from typing import Any

from mindspore import nn

from thorflow.models.choice import build_network
from thorflow.models.layers import Layers
from thorflow.optim.groups import route
from thorflow.optim.schedules import RunLength
from thorflow.records.columns import Columns
from thorflow.records.model import ModelRef
from thorflow.settings import Settings
from thorflow.tabular.network import TABLES, WideDeep
from thorflow.training.assemble import step_parts


def build_optimizer(job: dict[str, Any]) -> None:
    settings = Settings.model_validate(job)
    network = _wide_deep(settings) if settings.is_tabular else _resnet(settings)
    names = [weight.name for weight in network.trainable_params()]
    routes = route(names, settings.optimizer.routes, settings.optimizer.name)
    dense = {name: optimizer for name, optimizer in routes.items() if name not in TABLES.values()}
    step_parts(settings, network, dense, RunLength(1000, 1000), tuned=False)


def _resnet(settings: Settings) -> nn.Cell:
    """The names of its parameters depend on neither the classes nor the kind of layers."""
    network = build_network(settings.model.model_copy(update={"outputs": None}), 2, Layers())
    network.freeze(settings.train.frozen_stages)
    return network


def _wide_deep(settings: Settings) -> nn.Cell:
    """The names of its parameters do not depend on the columns."""
    model = ModelRef(
        weights_url="",
        weights_sha256="",
        model=settings.model,
        classes=("no", "yes"),
        preprocessing=settings.data.preprocessing,
        columns=Columns(names=("x", "y"), label="y", numeric=(), categorical=("x",)),
    )
    network = WideDeep(model, batch=1)
    for rows in (network.wide.rows, network.deep.rows):
        rows.name = TABLES[rows.name]
    return network
