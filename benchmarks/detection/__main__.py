"""Runs `faster-rcnn` beside torchvision on the blood cells, and untouched on made-up scenes.

Each result is saved, so a stopped command continues where it was.
"""

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.detection.scenes import write_scenes
from benchmarks.finetune import sets, trials
from benchmarks.finetune.trials import Json
from thorflow.recipes.parse import parse_assignments

AS_THE_PEER = {
    "data.train_split": "trainval",
    "data.val_split": "test",
    "data.preprocessing.size": 384,
    "train.batch_size": 4,
    "train.epochs": 3,
}


def torchvision(python: str, source: Path) -> Json:
    command = [python, "-P", str(Path(__file__).with_name("torchvision_side.py")), str(source)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.detection", description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("benchmark-results/detection"))
    modes = parser.add_subparsers(dest="mode", required=True)
    race = modes.add_parser("race", help="on trainval and test")
    race.add_argument("bccd", type=Path)
    race.add_argument(
        "--torch-python", default=sys.executable, help="one with torchvision, timm and pycocotools"
    )
    tune = modes.add_parser("tune", help="one trial on train and val")
    tune.add_argument("bccd", type=Path)
    tune.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    scenes = modes.add_parser("scenes", help="writes the scenes, for `thorflow run faster-rcnn`")
    for name in ("backgrounds", "ants_bees", "cifar10"):
        scenes.add_argument(name, type=Path)
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    work.mkdir(parents=True, exist_ok=True)
    if arguments.mode == "scenes":
        write = partial(write_scenes, arguments.backgrounds, arguments.ants_bees, arguments.cifar10)
        print(sets.made(work / "scenes", write))
        return
    keep, source = partial(trials.kept, work / "results.jsonl"), arguments.bccd.absolute()
    ours = partial(trials.ours, source, work / "store", recipe="faster-rcnn")
    if arguments.mode == "tune":
        changes = parse_assignments(arguments.settings)
        keep(changes, partial(ours, changes))
        return
    print("Thorflow", keep({"side": "thorflow"}, partial(ours, AS_THE_PEER)))
    print(
        "torchvision",
        keep({"side": "torchvision"}, partial(torchvision, arguments.torch_python, source)),
    )


if __name__ == "__main__":
    main()
