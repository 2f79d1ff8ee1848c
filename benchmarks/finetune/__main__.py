"""Runs `finetune` untouched on each source, beside linear probes and a last stage in PyTorch.

Each result is saved, so a stopped command continues where it was.
"""

import argparse
import statistics
import sys
from functools import partial
from pathlib import Path

from benchmarks.finetune import sets, trials
from benchmarks.finetune.trials import Json
from thorflow.data.features import remove_stale_features
from thorflow.recipes.parse import parse_assignments
from thorflow.storage.folder import Folder

SHOWN = ("macro_recall", "macro_f1", "mae", "ece", "found", "seconds")
PARTS = {
    "even": lambda source, root: sets.cifar(source, sets.EVEN, False, root),
    "long-tail": lambda source, root: sets.cifar(source, sets.LONG_TAIL, False, root),
    "mislabelled": sets.mislabelled,
}


def race(source: Path, arguments: argparse.Namespace) -> None:
    """Only the first seed's time counts, since the others find its frozen features."""
    keep = partial(trials.kept, arguments.work / "results.jsonl")
    store = arguments.work / "store"
    changes = parse_assignments(arguments.set)

    def ours(seed: int) -> Json:
        if seed == arguments.seeds[0]:
            remove_stale_features(Folder(str(store)), days=0)
        return trials.ours(source, store, changes | {"seed": seed})

    sides = {
        "Thorflow": [
            keep({"set": source.name, "seed": seed, **changes}, partial(ours, seed))
            for seed in arguments.seeds
        ]
    }
    if arguments.part != "mislabelled":
        run = partial(trials.peers, arguments.torch_python, source, {"seeds": arguments.seeds})
        sides |= keep({"set": source.name, "peers": arguments.seeds}, run)
    for side, results in sides.items():
        means = {
            key: statistics.mean(each[key] for each in results)
            for key in SHOWN
            if results[0].get(key) is not None
        }
        means["seconds"] = results[0]["seconds"]
        print(f"{source.name}, {side}:", ", ".join(f"{k} {v:.4g}" for k, v in means.items()))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.finetune", description=__doc__)
    parser.add_argument("source", type=Path, help="a folder with train and val, or a CSV file")
    parser.add_argument("--part", choices=PARTS, help="the first two take CIFAR-10")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--torch-python", default=sys.executable, help="one with PyTorch and timm")
    parser.add_argument("--work", type=Path, default=Path("benchmark-results/finetune"))
    arguments = parser.parse_args()
    arguments.work = arguments.work.absolute()
    arguments.work.mkdir(parents=True, exist_ok=True)
    source = arguments.source.absolute()
    if part := arguments.part:
        source = sets.made(arguments.work / part, partial(PARTS[part], source))
    race(source, arguments)


if __name__ == "__main__":
    main()
