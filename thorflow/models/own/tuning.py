"""Gives the tuned CPU kernels to those layers of the user's network that fit them."""

import logging
from collections import Counter
from collections.abc import Sequence

from mindspore import nn, ops

from thorflow.layers.adapted import adapt, fits_a_kernel, main_parameter
from thorflow.layers.adapted_tokens import adapt_if_it_fits
from thorflow.models.mindir import trace
from thorflow.models.own.layout import Packing, find_packing

log = logging.getLogger(__name__)


def tune(
    network: nn.Cell, twin: nn.Cell, input_shapes: Sequence[tuple[int, ...]], bfloat16: bool
) -> None:
    """`twin` is an equal network to trace, since MindSpore remembers a cell that it compiled."""
    cells = [cell for _, cell in network.set_train().cells_and_names()]
    candidates = [cell for cell in cells if isinstance(cell, nn.Conv2d | nn.BatchNorm2d)]
    owners = Counter(main_parameter(cell).name for cell in candidates)
    layers = {main_parameter(cell).name: cell for cell in candidates if fits_a_kernel(cell)}
    layers = {name: cell for name, cell in layers.items() if owners[name] == 1}
    others = sum(adapt_if_it_fits(cell, bfloat16) for cell in cells)
    log.info(
        "%d of %d convolutions and batch norms use the tuned kernels, and %d other layers",
        *(len(layers), len(candidates), others),
    )
    if not layers:
        return
    packings = [
        find_packing(trace(twin.set_train(), ops.zeros(shape)), layers) for shape in input_shapes
    ]
    # A network may take another path for images of another size.
    is_steady = all(packing == packings[0] for packing in packings)
    for name, cell in layers.items():
        packed = packings[0][name] if is_steady else Packing()
        adapt(cell, packed.input, packed.output, bfloat16)
