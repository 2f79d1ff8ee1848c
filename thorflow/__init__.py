"""Thorflow trains models, publishes them, and loads them again for prediction."""

from os import PathLike, fspath
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from thorflow.workloads.predicting.predictor import Predictor

__all__ = ["load"]


def load(
    model: str | PathLike[str],
    store: str | PathLike[str] | None = None,
    device: Literal["auto", "Ascend", "GPU", "CPU"] = "auto",
) -> "Predictor":
    """A published model, ready to predict: `load("pets@champion").predict("cat.jpg")`.

    `model` is NAME@champion, NAME@latest, NAME@VERSION, or the URL of a version. `store` is a
    folder or URL, by default the commands' `thorflow-store`.
    """
    # Here, so that importing Thorflow takes no time.
    from thorflow.workloads.predicting.loading import load_predictor

    return load_predictor(fspath(model), None if store is None else fspath(store), device)
