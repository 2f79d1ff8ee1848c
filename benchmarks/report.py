"""From measurements to the table and the plot."""

import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.machine import processor_name

Results = dict[str, dict[str, Any]]
Row = tuple[str, str, str, str]

GOAL = 0.8
RACERS = {
    "thor": "Thorflow, THOR with Muon",
    "torch": "PyTorch, Muon",
    "compiled": "PyTorch, Muon, compiled",
    "sgd": "Thorflow, SGD",
}
STEPS = {
    "resnet50": (
        "ResNet-50 with THOR and its refreshes",
        1.3 if "amx" in processor_name() else 1.7,
    ),
    "convnext_tiny": ("ConvNeXt-T", 1.2),
    "vit_small_patch16_224": ("ViT-S", 1.2),
}


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def table(results: Results) -> str:
    rows = [*_steps(results), *_races(results), *_flow(results)]
    return markdown_table(("Measure", "Measured", "Result", "Target"), rows)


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


def _against_torch(measure: str, times: dict[str, float], batch: int, target: float) -> Row:
    ours, eager, compiled = (batch / times[side] for side in ("ours", "eager", "compiled"))
    measured = f"{ours:.1f} images/s; PyTorch {eager:.1f}, or {compiled:.1f} compiled"
    return _judged(measure, measured, ours / max(eager, compiled), "×", "≥", target)


def _steps(results: Results) -> Iterator[Row]:
    for name, (title, target) in STEPS.items():
        if r := results.get(f"step-{name}"):
            yield _against_torch(f"{title}, a step", r, r["batch"], target)
            if "forward" in r:
                yield _against_torch(f"{title}, forward", r["forward"], r["batch"], target)
            measured = f"{r['our_kib'] / 2**20:.2f} GiB; PyTorch {r['torch_kib'] / 2**20:.2f}"
            share = r["our_kib"] / r["torch_kib"]
            yield _judged(f"{title}, peak memory", measured, share, "×", "≤", 1)
    if r := results.get("own-network"):
        measure = "ResNet-20 of ordinary `nn` layers, against our own"
        measured = f"{r['plain']:,.0f} and {r['ours']:,.0f} images/s"
        yield _judged(measure, measured, r["plain"] / r["ours"], "×", "≥", 0.9)
    if r := results.get("predict"):
        measure = "`thorflow predict` on a 12-megapixel photo, against the other checkout's"
        measured = f"{r['ours']:.2f} and {r['other']:.2f} s"
        yield _judged(measure, measured, r["ours"] / r["other"], "×", "≤", 0.5)
    if r := results.get("two-ranks"):
        measure = "Two ranks against one, a core each, ResNet-20"
        measured = f"{r['two']:.0f} and {r['one']:.0f} images/s; {r['apart']:.0f} with no exchange"
        yield _judged(measure, measured, r["two"] / r["one"], "×", "≥", 1.7)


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
    for name, target in ((peer, 3), ("sgd", 2)):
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


def _flow(results: Results) -> Iterator[Row]:
    if r := results.get("flow"):
        measured = f"{r['demo_top1']:.1%} top-1"
        yield _judged("The demo, after the install", measured, r["demo_seconds"], " s", "≤", 80)
        measure = "Flow overhead on two ranks, data prepared"
        yield _judged(measure, "evaluation included", r["overhead_seconds"], " s", "≤", 30)
