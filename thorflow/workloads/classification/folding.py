"""Folds a calibration into the last layer, so that an export's logits are the calibrated ones."""

from collections.abc import Callable

import numpy as np

from thorflow.models.family import Weights
from thorflow.records.calibration import Calibration
from thorflow.records.model import ModelRef


def fold_head(model: ModelRef, weights: Weights, head: str) -> tuple[ModelRef, Weights]:
    """One without a bias gains it, if there are offsets."""
    if (calibration := model.calibration) is None:
        return model, weights
    if any(calibration.offsets) and not model.model.head_bias:
        weights = {**weights, f"{head}.bias": np.zeros(len(weights[f"{head}.weight"]), np.float32)}
        network = model.model.model_copy(update={"head_bias": True})
        model = model.model_copy(update={"model": network})
    return with_calibrated_logits(model), _folded(weights, f"{head}.", calibration)


def fold_own(
    model: ModelRef, weights: Weights, is_right: Callable[[Weights], bool]
) -> tuple[ModelRef, Weights]:
    """Only a trial tells which layer is the last. If none will do, the calibration stays apart."""
    if (calibration := model.calibration) is None:
        return model, weights
    outputs = model.model.outputs or len(model.classes)
    for name, array in weights.items():
        if name.endswith("weight") and array.ndim > 1 and len(array) == outputs:
            folded = _folded(weights, name.removesuffix("weight"), calibration)
            if is_right(folded):
                return with_calibrated_logits(model), folded
    return model, weights


def _folded(weights: Weights, layer: str, calibration: Calibration) -> Weights:
    weight = f"{layer}weight"
    bias = f"{layer}bias"
    changed = {weight: calibration.scale * weights[weight]}
    if bias in weights:
        changed[bias] = calibration.scale * weights[bias]
        changed[bias][: len(calibration.offsets)] += calibration.offsets  # It may have spare ones.
    return {**weights, **changed}


def with_calibrated_logits(model: ModelRef) -> ModelRef:
    """Of its calibration, the decision rule and the thresholds remain."""
    if (calibration := model.calibration) is None:
        return model
    rest = calibration.model_copy(update={"scale": 1.0, "offsets": (0.0,) * len(model.classes)})
    return model.model_copy(update={"calibration": rest})
