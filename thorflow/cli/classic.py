"""The flags of MindSpore's classic ResNet-50 scripts, as `thorflow run` takes them."""

import argparse
import logging
from typing import Any

from thorflow.errors import InputError

RECIPE = "imagenet-thor"
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_SWITCHES = {
    "run_distribute": "False is one rank",
    "do_train": "False only evaluates the recipe's latest model",
    "do_eval": "a trained model is evaluated either way, for the gate",
}

log = logging.getLogger(__name__)


def add_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("classic flags", f"With these, RECIPE defaults to {RECIPE}.")
    for name, meaning in _SWITCHES.items():
        group.add_argument(
            f"--{name}", type=_truth, nargs="?", const=True, metavar="BOOL", help=meaning
        )
    group.add_argument("--device_num", type=int, metavar="N", help="cluster.ranks")
    group.add_argument("--dataset_path", metavar="SOURCE", help="data.source")


def recipe(arguments: argparse.Namespace) -> str:
    given = (getattr(arguments, name) for name in (*_SWITCHES, "device_num", "dataset_path"))
    if arguments.recipe is None and all(value is None for value in given):
        raise InputError("Name a recipe, as in: thorflow run demo")
    return arguments.recipe or RECIPE


def overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    ranks = 1 if arguments.run_distribute is False else arguments.device_num
    if arguments.device_num not in (None, ranks):
        log.warning("--run_distribute is False, so one rank runs, not --device_num's number.")
    if arguments.do_eval is False:
        if arguments.do_train is False:
            raise InputError("--do_train and --do_eval are both False, which leaves nothing to do.")
        log.info("--do_eval is False, but the model is evaluated: publishing needs its score.")
    values = {"cluster.ranks": ranks, "data.source": arguments.dataset_path}
    return {key: value for key, value in values.items() if value is not None}


def _truth(text: str) -> bool:
    if (value := _TRUTH.get(text.strip().lower())) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is neither True nor False")
    return value
