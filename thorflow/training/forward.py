"""From a batch to the loss that is differentiated, and the named scalars that are reported."""

from typing import Any

import mindspore as ms
from mindspore import Parameter, Tensor, nn, ops

from thorflow.errors import InputError
from thorflow.registry.curves import OWN_CURVES
from thorflow.tensors.flat_buffer import Tensors


class Forward(nn.Cell):
    """The first `network_inputs` tensors of a batch go to the network. The loss and the metric get
    the network's outputs, and then all the other tensors.

    Either cell may list `output_names` and return a tuple with a scalar for each. Several losses
    are added up. A metric without names is reported as the accuracy.
    """

    def __init__(
        self,
        network: nn.Cell,
        loss: nn.Cell,
        metric: nn.Cell | None,
        network_inputs: int,
        loss_scale: Parameter,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network = network
        self.loss = loss
        self.metric = metric
        self.network_inputs = network_inputs
        self.loss_scale = loss_scale
        self.loss_names = tuple(getattr(loss, "output_names", ()))
        self.metric_names: tuple[str, ...] = ()
        if metric is not None:
            self.metric_names = tuple(getattr(metric, "output_names", ("accuracy",)))
        names = (*self.loss_names, *self.metric_names)
        if len({*names, *OWN_CURVES}) < len(names) + len(OWN_CURVES):
            raise InputError(
                f"The output_names of the loss and the metric are {', '.join(names)}. "
                f"They must differ from each other and from {', '.join(OWN_CURVES)}."
            )
        self.scalar_names = ("loss", *names)

    def construct(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        outputs = self.network(*batch[: self.network_inputs])
        targets = batch[self.network_inputs :]
        losses = _scalars(self.loss(outputs, *targets), max(1, len(self.loss_names)), "loss")
        loss = losses[0]
        for other in losses[1:]:
            loss = loss + other
        scalars = [loss, *losses] if self.loss_names else [loss]
        if self.metric is not None:
            metrics = self.metric(ops.stop_gradient(outputs), *targets)
            scalars = scalars + _scalars(metrics, len(self.metric_names), "metric")
        return loss * self.loss_scale, ops.stack(scalars)


def _scalars(result: Any, expected: int, cell: str) -> list[Tensor]:
    values = result if isinstance(result, (tuple, list)) else (result,)
    _check_count(len(values), expected, cell)
    return [value.to(ms.float32).reshape(()) for value in values]


@ops.constexpr
def _check_count(count: int, expected: int, cell: str) -> None:
    if count != expected:
        raise InputError(
            f"The {cell} returns {count} value(s), not {expected}. "
            "To return several, list a name for each in its output_names."
        )
