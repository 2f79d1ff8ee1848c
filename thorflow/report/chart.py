"""A curve over the steps, drawn as SVG."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass

from thorflow.report.templates import render

WIDTH = 480
HEIGHT = 260
LEFT = 60
RIGHT = 460
TOP = 40
BOTTOM = 215
_MOST_INTERVALS = 5


@dataclass(frozen=True)
class Chart:
    title: str
    tag: str
    """Its name in TensorBoard."""
    points: Sequence[tuple[int, float]]
    number_format: str = ",g"

    def svg(self) -> str:
        steps, values = zip(*self.points, strict=True)
        across = ticks(max(*steps, _MOST_INTERVALS))
        up = ticks(max(values))

        def x(step: float) -> float:
            return round(LEFT + (RIGHT - LEFT) * step / across[-1], 1)

        def y(value: float) -> float:
            return round(BOTTOM - (BOTTOM - TOP) * value / up[-1], 1)

        return render(
            "chart.svg",
            title=self.title,
            box={"width": WIDTH, "height": HEIGHT, "left": LEFT, "right": RIGHT, "bottom": BOTTOM},
            across=[(x(tick), f"{tick:,.0f}") for tick in across],
            up=[(y(tick), format(tick, self.number_format)) for tick in up],
            points=[(x(step), y(value)) for step, value in self.points],
        )

    def data_url(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg().encode()).decode()


def ticks(largest: float) -> list[float]:
    """Round numbers from 0 up to the first that is no less than `largest`."""
    least_step = (largest if largest > 0 else 1) / _MOST_INTERVALS
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least_step)
    return [index * step for index in range(max(1, math.ceil(largest / step)) + 1)]
