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


class Trials:
    def __init__(self, options: argparse.Namespace, seed: int, work: Path) -> None:
        self._options = options
        self._seed = seed
        self._work = work
        self._random = np.random.default_rng(seed)
        given = options.data, work, options.truth, self._random
        has_key = options.source == "keyed-table"
        self._source = Photos(*given) if options.source == "images" else Census(*given, has_key)

    def nights(self, done: int) -> Iterator[Played]:
        """Of one growing source, after the first `done`."""
        first, last = self._options.first, self._options.last
        sizes = np.linspace(first, last, NIGHTS).astype(int)
        for number, (name, kind) in enumerate(schedule(NIGHTS, self._random)):
            honest = self._samples(np.arange(sizes[number]))
            spare = self._samples(last + np.arange(sizes[number] // 3))
            night = kind(honest, spare, self._random)
            is_warm = self._random.random() < self._source.warm_share and night.effort == 1
            if number >= done:
                yield self._play(name, night, number, "store", is_warm or night.must_start_warm)

    def first_nights(self, done: int) -> Iterator[Played]:
        """Each has other samples. A growing source's nights share theirs, and their luck."""
        for number in range(self._options.first_nights):
            items = self._random.choice(len(self._source.labels), self._options.first, False)
            if number >= done:
                yield self._play(
                    "more data", self._samples(items), number, f"store-{number}", False
                )

    def _samples(self, items: np.ndarray) -> Night:
        return Night(items, self._source.labels[items], np.full(len(items), ""))

    def _play(self, kind: str, night: Night, number: int, store: str, is_warm: bool) -> Played:
        values = self._source.write(night, number)
        values["data"]["validation_share"] = self._options.validation_share
        settings = Settings(
            store=str(self._work / store),
            name="net",
            run_id=f"night-{number}",
            seed=self._seed * NIGHTS + number,
            train={"start_from": "champion" if is_warm else None},
            promotion={"metric": self._options.metric},
            **values,
        )
        try:
            model, verdict = play_night(settings, self._source.learner, night.effort)
        except InputError as error:
            return Played(kind, "failed", str(error))
        metric = workload_of(settings).measure_by(self._options.metric).metric.name
        true = self._source.true_score(model, metric)
        trials = verdict.findings.trials
        reported = dict(trials[0].candidate) if trials else None
        return Played(kind, verdict.outcome, verdict.reason, true, reported)


def coverage(nights: list[Played]) -> dict[str, object]:
    """Of the honest nights, as on others the validation labels may be wrong."""
    scored = [(n.true, n.reported) for n in nights if n.kind in HONEST and n.true and n.reported]
    held = sum(reported["low"] <= true <= reported["high"] for true, reported in scored)
    errors = [reported["value"] - true for true, reported in scored]
    return {
        "intervals that hold the truth": [held, len(scored)],
        "reported above the truth, on average": round(100 * float(np.mean(errors)), 2),
    }


def summarize(nights: list[Played]) -> dict[str, object]:
    """Shares are given as [so many, of so many], and scores in points."""
    champions: list[Played] = []
    quiet, alarms, losses = [], [], [0.0]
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
    parser.add_argument("--first-nights", type=int, help="Play so many of those, and no others.")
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
                trials = Trials(options, seed, work)
                play = trials.first_nights if options.first_nights else trials.nights
                for night in play(len(nights)):
                    nights.append(night)
                    print(json.dumps(asdict(night)), file=file, flush=True)
        verdicts = {} if options.first_nights else summarize(nights)
        print(json.dumps({"seed": seed} | verdicts | coverage(nights)), flush=True)


if __name__ == "__main__":
    main()
