"""The race as a table and a plot."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.report import Results, markdown_table
from benchmarks.thor_race.recipes import STEPS_BETWEEN_SCORES
from benchmarks.trial import Json

Point = tuple[int, float, float]
GOALS = (0.7, 0.75)


def points(run: Json) -> list[Point]:
    """Steps, seconds and top-1 of each checkpoint, and of the last weights."""
    return [
        (min(number * STEPS_BETWEEN_SCORES, run["steps"]), seconds, top1)
        for number, (seconds, top1) in enumerate(run["curve"], 1)
    ]


def table(results: Results) -> str:
    header = ["Recipe", "Last top-1", "Whole run", *(f"To {goal:.0%}" for goal in GOALS)]
    rows = []
    for name, run in results.items():
        arrivals = [_arrival(run, goal) for goal in GOALS]
        rows.append([name, f"{run['top1']:.1%}", _cost(run["steps"], run["seconds"]), *arrivals])
    return markdown_table(header, rows)


def plot(results: Results, file: Path) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    by_steps, by_seconds = figure.subplots(1, 2, sharey=True)
    for name, run in results.items():
        steps, seconds, top1 = zip(*points(run), strict=True)
        percent = [100 * share for share in top1]
        by_steps.plot(steps, percent, ".-", label=name)
        by_seconds.plot(seconds, percent, ".-")
    by_steps.set(xlabel="Steps", ylabel="Test top-1 (%)", xlim=0)
    by_seconds.set(xlabel="Training time (s)", xlim=0)
    by_steps.legend(loc="lower right")
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    figure.suptitle("ResNet-50 on half of CIFAR-10 (JPEG) at 32 px, one seed")
    figure.savefig(file, dpi=100)


def _arrival(run: Json, goal: float) -> str:
    costs = (_cost(steps, seconds) for steps, seconds, top1 in points(run) if top1 >= goal)
    return next(costs, "Never")


def _cost(steps: int, seconds: float) -> str:
    return f"{steps:,} steps, {seconds:,.0f} s"
