"""How a named score is compared and shown."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    higher_is_better: bool = True
    number_format: str = ".4f"
    largest: float = math.inf
    least_classes: int = 0
    """With fewer it says nothing, as top-5 does with five."""
    is_binomial: bool = False
    """It is the share of the samples that are right, so their number gives its interval."""
    has_unit: bool = False
    """It is in the label's own units, so a tolerance is a share of it."""

    @property
    def is_share(self) -> bool:
        """Whether it is shown in percent."""
        return self.number_format.endswith("%")

    def show(self, value: float) -> str:
        return format(value, self.number_format)

    def show_difference(self, difference: float) -> str:
        return f"{100 * difference:.2f} points" if self.is_share else self.show(difference)

    def shortfall(self, value: float, reference: float) -> float:
        """Positive if `value` is the worse one."""
        return reference - value if self.higher_is_better else value - reference
