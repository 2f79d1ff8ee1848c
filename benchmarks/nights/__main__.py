"""python -m benchmarks.nights images CIFAR10_FOLDER, or table|keyed-table FOLDER_WITH_ADULT"""

import argparse
import json
import logging
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from benchmarks.nights.images import Photos
from benchmarks.nights.kinds import HONEST, Night, schedule
from benchmarks.nights.pipeline import play_night
from benchmarks.nights.table import Census
from thorflow.errors import InputError
from thorflow.settings import Settings
from thorflow.workloads.catalog import workload_of

NIGHTS = 60
MARGIN = 0.02


@dataclass(frozen=True)
class Played:
    kind: str
    outcome: str
    """The gate's, or `failed` if the source was refused before training."""
    reason: str
    true: float | None = None
    reported: dict[str, float] | None = None


def play(options: argparse.Namespace, seed: int, work: Path, done: int) -> Iterator[Played]:
    """The nights after the first `done`."""
    random = np.random.default_rng(seed)
    source: Photos | Census
    if options.source == "images":
        source = Photos(options.data, work, options.truth, random)
    else:
        source = Census(options.data, work, options.truth, random, options.source == "keyed-table")

    def samples(start: int, count: int) -> Night:
        items = np.arange(start, start + count)
        return Night(items, source.labels[items], np.full(count, ""))

    sizes = np.linspace(options.first, options.last, NIGHTS).astype(int)
    for number, (name, kind) in enumerate(schedule(NIGHTS, random)):
        size = sizes[number]
        night = kind(samples(0, size), samples(options.last, size // 3), random)
        is_warm = random.random() < source.warm_share and night.effort == 1
        if number < done:
            continue
        values = source.write(night, number)
        values["data"]["validation_share"] = options.validation_share
        settings = Settings(
            store=str(work / "store"),
            name="net",
            run_id=f"night-{number}",
            seed=seed * NIGHTS + number,
            train={"start_from": "champion" if is_warm or night.must_start_warm else None},
            promotion={"metric": options.metric},
            **values,
        )
        try:
            model, verdict = play_night(settings, source.learner, night.effort)
        except InputError as error:
            yield Played(name, "failed", str(error))
            continue
        metric = workload_of(settings).measure_by(options.metric).metric.name
        trials = verdict.findings.trials
        reported = dict(trials[0].candidate) if trials else None
        yield Played(
            name, verdict.outcome, verdict.reason, source.true_score(model, metric), reported
        )


def summarize(nights: list[Played]) -> dict[str, object]:
    """Shares are given as [so many, of so many], and scores in points."""
    champions: list[Played] = []
    quiet, alarms, held, losses = [], [], [], [0.0]
    for night in nights:
        is_alarm = night.outcome in ("refused", "failed")
        if night.true is None:
            quiet += [False] * (night.kind in HONEST)
            continue
        scores = [champion.true or 0 for champion in champions] or [night.true]
        if night.kind in HONEST and night.true >= scores[-1]:
            quiet.append(not is_alarm)
        if night.true < scores[-1] - MARGIN:
            alarms.append(is_alarm)
        if night.kind in HONEST and night.reported:
            held.append(night.reported["low"] <= night.true <= night.reported["high"])
        if night.outcome == "promoted":
            losses.append(max(scores) - night.true)
            champions.append(night)
    honest = [night.outcome for night in nights if night.kind in HONEST]
    best = max(night.true or 0 for night in nights)
    return {
        "promoted though 2 points below the best champion": sum(x > MARGIN for x in losses),
        "largest loss that was promoted": round(100 * max(losses), 2),
        "honest and no worse, without alarm": [sum(quiet), len(quiet)],
        "last champion behind the best candidate": round(
            100 * (best - (champions[-1].true or 0)), 2
        ),
        "honest nights' intervals that hold the truth": [sum(held), len(held)],
        "2 points worse, with alarm": [sum(alarms), len(alarms)],
        "honest nights": {outcome: honest.count(outcome) for outcome in sorted(set(honest))},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=["images", "table", "keyed-table"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--first", type=int, default=4000, help="Samples on the first night.")
    parser.add_argument("--last", type=int, default=12000)
    parser.add_argument("--truth", type=int, default=20000, help="Samples that give the truth.")
    parser.add_argument("--validation-share", type=float, default=0.1)
    parser.add_argument("--metric", choices=["macro_recall"], help="For images, in place of top-1.")
    parser.add_argument("--work", type=Path, help="Keeps the stores and verdicts, and resumes.")
    options = parser.parse_args()
    logging.getLogger("thorflow").setLevel(logging.ERROR)
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            work = (options.work or Path(scratch)).absolute() / f"{options.source}-{seed}"
            work.mkdir(parents=True, exist_ok=True)
            with (work / "nights.jsonl").open("a+") as file:
                file.seek(0)
                nights = [Played(**json.loads(line)) for line in file]
                for night in play(options, seed, work, len(nights)):
                    nights.append(night)
                    print(json.dumps(asdict(night)), file=file, flush=True)
        print(json.dumps({"seed": seed} | summarize(nights)), flush=True)


if __name__ == "__main__":
    main()
