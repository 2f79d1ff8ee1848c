"""From measurements to the table and the plot."""

import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Results = dict[str, dict[str, Any]]
Row = tuple[str, str, str, str]

GOAL = 0.8
RACERS = {
    "thor": "Thorflow, THOR with Muon",
    "torch": "PyTorch, Muon",
    "compiled": "PyTorch, Muon, compiled",
    "sgd": "Thorflow, SGD",
}
STEP_TARGETS = {("20", "bfloat16"): 1.6, ("50", "bfloat16"): 1.3}


def table(results: Results) -> str:
    rows = [("Measure", "Measured", "Result", "Target"), ("---",) * 4]
    rows += [*_steps(results), *_races(results), *_resnet50(results), *_flow(results)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(results: Results, file: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, label in RACERS.items():
        if runs := _runs(results, name):
            seconds, top1 = zip(*runs[0]["curve"], strict=True)
            (line,) = axes.plot(seconds, [100 * share for share in top1], ".-", label=label)
            for run in runs:
                axes.plot(run["seconds"], 100 * run["top1"], "x", color=line.get_color())
    if axes.lines:
        axes.axhline(100 * GOAL, color="grey", linestyle=":")
        axes.set(xlabel="Training time (s)", ylabel="Test top-1 (%)", xlim=0)
        axes.set_title("ResNet-20 on CIFAR-10 (JPEG): seed 1's curve, and each seed's end (×)")
        axes.legend(loc="lower right")
        figure.savefig(file, dpi=110)


def _judged(measure: str, measured: str, value: float, unit: str, sign: str, target: float) -> Row:
    met = value >= target if sign == "≥" else value <= target
    result = f"{value:.2f}{unit}" if unit == "×" else f"{value:.3g}{unit}"
    return measure, measured, result, f"{sign} {target:g}{unit}: {'met' if met else '**missed**'}"


def _steps(results: Results) -> Iterator[Row]:
    for network, shape in (("20", "32 px, batch 128"), ("50", "224 px, batch 8")):
        for precision in ("float32", "bfloat16"):
            measure = f"SGD step against PyTorch, ResNet-{network}, {shape}, {precision}"
            if r := results.get(f"step-resnet{network}-{precision}"):
                measured = f"{r['ours']:.1f} and {r['torch']:.1f} images/s"
                measured += f"; {r['ours'] / r['peak']:.0%} of the cores' peak"
                target = STEP_TARGETS.get((network, precision), 1)
                yield _judged(measure, measured, r["ours"] / r["torch"], "×", "≥", target)
            else:
                yield measure, "not measured", "", ""
    for recipe in ("cifar10-thor", "imagenet-thor"):
        if r := results.get(f"cost-{recipe}"):
            mean = r["plain"] + (r["refresh"] - r["plain"]) * r["refresh_share"]
            measured = (
                f"{1e3 * r['plain']:.0f} ms, or {1e3 * r['refresh']:.0f} ms on the "
                f"{r['refresh_share']:.1%} that refresh; SGD {1e3 * r['sgd']:.0f} ms"
            )
            measure = f"THOR's step against SGD's, `{recipe}`"
            target = 1.08 if recipe == "cifar10-thor" else 1.15
            yield _judged(measure, measured, mean / r["sgd"], "×", "≤", target)
    if r := results.get("two-ranks"):
        measure = "Two ranks against one, a core each, ResNet-20"
        measured = f"{r['two']:.0f} and {r['one']:.0f} images/s; {r['apart']:.0f} with no exchange"
        yield _judged(measure, measured, r["two"] / r["one"], "×", "≥", 1.7)
    if r := results.get("cost-imagenet-thor"):
        measure = "Peak memory, THOR against SGD, ResNet-50, batch 32"
        measured = f"{r['thor_kib'] / 2**20:.2f} and {r['sgd_kib'] / 2**20:.2f} GiB"
        yield _judged(measure, measured, r["thor_kib"] / r["sgd_kib"], "×", "≤", 1.25)


def _runs(results: Results, name: str) -> list[dict[str, Any]]:
    return [run for key, run in results.items() if key.startswith(f"race-{name}-")]


def _spread(values: list[float], digits: int) -> str:
    mean = f"{statistics.mean(values):.{digits}f}"
    return f"{mean} ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else mean


def _races(results: Results) -> Iterator[Row]:
    seconds, arrived = {}, {}
    for name, label in RACERS.items():
        if runs := _runs(results, name):
            times, top1 = [r["seconds"] for r in runs], [100 * r["top1"] for r in runs]
            seconds[name] = statistics.mean(times)
            arrived[name] = statistics.mean(top1) >= 100 * GOAL
            measured = f"{_spread(top1, 1)}% top-1 after {runs[0]['steps']} steps"
            yield f"{label}, {len(runs)} seed(s)", measured, f"{_spread(times, 0)} s", ""
    peer = min(("torch", "compiled"), key=lambda name: seconds.get(name, math.inf))
    for name, target in ((peer, 1.5), ("sgd", 2)):
        if name in seconds and "thor" in seconds:
            measure = f"Time to 80%, THOR against {RACERS[name]}"
            # A baseline that ends below the goal would need longer still.
            note = "" if arrived[name] else "a lower bound: the baseline ended below 80%"
            if arrived["thor"]:
                yield _judged(measure, note, seconds[name] / seconds["thor"], "×", "≥", target)
            else:
                yield measure, "THOR ended below 80%", "", f"≥ {target}×: **missed**"
    if runs := _runs(results, "thor"):
        share = 100 * max(run["waiting_seconds"] / run["seconds"] for run in runs)
        yield _judged("Waiting for input or checkpoints", "worst THOR run", share, "%", "≤", 3)


def _resnet50(results: Results) -> Iterator[Row]:
    runs = {key: run for key, run in results.items() if key.startswith("resnet50-")}
    for key, run in runs.items():
        measured = f"{run['top1']:.1%} top-1 after {run['steps']} steps"
        name = " ".join(key.split("-")[1:])
        yield f"ResNet-50 at 32 px, {name}", measured, f"{run['seconds']:.0f} s", ""
    if baselines := [run for key, run in runs.items() if "sgd" in key]:
        sgd = max(baselines, key=lambda run: run["top1"])
        measure = "Steps to SGD's top-1, SGD against the preset"
        presets = [run for key, run in runs.items() if "preset" in key]
        if steps := [run["steps"] for run in presets if run["top1"] >= sgd["top1"]]:
            yield _judged(measure, "", sgd["steps"] / min(steps), "×", "≥", 1.75)
        else:
            yield measure, "no run of the preset got there", "", "≥ 1.75×: **missed**"


def _flow(results: Results) -> Iterator[Row]:
    if r := results.get("flow"):
        measured = f"{r['demo_top1']:.1%} top-1"
        yield _judged("The demo, after the install", measured, r["demo_seconds"], " s", "≤", 80)
        measure = "Flow overhead on two ranks, data prepared"
        yield _judged(measure, "evaluation included", r["overhead_seconds"], " s", "≤", 30)
