"""Writing to a parameter from the host."""

from collections.abc import Iterable, Mapping

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor


def overwrite(parameter: Parameter | np.ndarray, values: np.ndarray | Tensor) -> None:
    """In place. After `set_data`, a graph that has already run goes on reading the old values."""
    if isinstance(parameter, np.ndarray):
        parameter[...] = values
    elif values.shape != parameter.shape:
        raise ValueError(f"{parameter.name} has shape {parameter.shape}, not {values.shape}")
    elif isinstance(values, Tensor):
        parameter.copy_(values.to(parameter.dtype))
    elif ms.get_current_device().device_target == "CPU":
        parameter.asnumpy()[...] = values  # the same memory, without an operator's overhead
    else:
        parameter.copy_(Tensor(values, parameter.dtype))


def load_weights(parameters: Iterable[Parameter], weights: Mapping[str, np.ndarray]) -> None:
    for parameter in parameters:
        overwrite(parameter, weights[parameter.name])
