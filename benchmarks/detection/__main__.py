"""Runs `faster-rcnn` beside torchvision on blood cells, cards and photos, and makes other data.

Each result is saved, so a stopped command continues where it was.
"""

import argparse
import json
import shutil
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
PEER_ON_CELLS = {
    "classes": ["Platelets", "RBC", "WBC"],
    "epochs": 3,
    "sides": [288, 384],
    "anchors": [24, 64, 128, 256],
}
# The size that the recipe chooses there.
PEER_ON_PHOTOS = {
    "classes": ["animal", "person", "thing"],
    "epochs": 6,
    "sides": [384, 384],
    "anchors": [32, 64, 128, 256],
}
PEER_ON_CARDS = PEER_ON_PHOTOS | {
    "classes": ["ace", "jack", "king", "nine", "queen", "ten"],
    "epochs": 3,
}


def as_voc(source: Path, root: Path) -> None:
    """From train and val folders in which each photo has its XML file beside it."""
    for name in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (root / name).mkdir(parents=True)
    for folder, split in (("train", "trainval"), ("val", "test")):
        files = sorted((source / folder).glob("*.xml"))
        for file in files:
            shutil.copy(file, root / "Annotations")
            shutil.copy(file.with_suffix(".jpg"), root / "JPEGImages")
        (root / f"ImageSets/Main/{split}.txt").write_text("\n".join(file.stem for file in files))


def in_torch(python: str, script: str, *arguments: object) -> bytes:
    path = Path(__file__).with_name(script)
    return subprocess.check_output([python, "-P", path, *map(str, arguments)])


def torchvision(python: str, source: Path, job: Json) -> Json:
    output = in_torch(python, "torchvision_side.py", source, json.dumps(job))
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.detection", description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("benchmark-results/detection"))
    modes = parser.add_subparsers(dest="mode", required=True)
    race = modes.add_parser("race", help="on the blood cells' trainval and test")
    race.add_argument("bccd", type=Path)
    photos = modes.add_parser("photos", help="six epochs, on photos that DETR labels")
    photos.add_argument("imagenet_sample", type=Path)
    cards = modes.add_parser("cards", help="on the playing cards, with the recipe untouched")
    cards.add_argument("cards", type=Path)
    for mode in (race, photos, cards):
        needs = "one with torchvision, timm, pycocotools and transformers"
        mode.add_argument("--torch-python", default=sys.executable, help=needs)
        mode.add_argument("--seed", type=int, default=1)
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
    keep = partial(trials.kept, work / "results.jsonl")
    ours = partial(trials.ours, store=work / "store", recipe="faster-rcnn")
    if arguments.mode == "tune":
        changes = parse_assignments(arguments.settings)
        keep(changes, partial(ours, arguments.bccd.absolute(), overrides=changes))
        return
    python = arguments.torch_python
    if arguments.mode == "race":
        source, changes, job = arguments.bccd.absolute(), AS_THE_PEER, PEER_ON_CELLS
    elif arguments.mode == "cards":
        source = sets.made(work / "cards", partial(as_voc, arguments.cards))
        changes, job = {}, PEER_ON_CARDS
    else:
        label = partial(in_torch, python, "label_photos.py", arguments.imagenet_sample)
        source, job = sets.made(work / "photos", label), PEER_ON_PHOTOS
        changes = {"train.epochs": job["epochs"]}
    seed = {"seed": arguments.seed}
    for side, run in (
        ("Thorflow", partial(ours, source, overrides=changes | seed)),
        ("torchvision", partial(torchvision, python, source, job | seed)),
    ):
        print(side, keep({"side": side, "mode": arguments.mode} | seed, run))


if __name__ == "__main__":
    main()
