"""The `exchange` section."""

from typing import Literal, Self

from pydantic import Field, model_validator

from thorflow.settings.section import Positive, Section

ExchangeName = Literal["all_reduce", "float16", "quantized"]


class ExchangeSettings(Section):
    """How ranks share what they learn."""

    name: Literal[ExchangeName, "block_momentum"] = "all_reduce"
    """What the ranks send: gradients in float32, float16 or a few bits, or weights by blocks."""
    bits: int = 1
    """Bits for each number under `quantized`: 1, 2, 4 or 8."""
    warm_start_samples: int = Field(0, ge=0)
    """Samples to train on with exact gradients, before quantising begins."""
    block_samples: int = Field(120_000, ge=1)
    """Samples of all ranks together between two exchanges of `block_momentum`."""
    block_momentum: float | None = Field(None, ge=0, lt=1)
    """The momentum η between blocks. By default 1 − 1/ranks."""
    block_rate: Positive = 1.0
    """Factor ζ on the ranks' summed change in a block."""
    block_nesterov: bool = True
    """Use Nesterov's momentum between blocks."""
    reset_momentum: bool = True
    """Set the momentum of each rank's own optimizer to zero after each block."""
    scale_up: bool = False
    """Give each rank a whole `train.batch_size`."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.bits not in (1, 2, 4, 8):
            raise ValueError("bits must be 1, 2, 4 or 8. Without quantising, name is all_reduce")
        return self
