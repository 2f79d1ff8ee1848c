"""The `thorflow` command's arguments."""

import argparse
from importlib import metadata
from typing import Any, get_args

from thorflow.cli import classic
from thorflow.recipes.load import shipped_recipes
from thorflow.settings import Architecture, Settings

_MODEL_HELP = "NAME@latest, NAME@champion, NAME@VERSION, or the URL of a version"
_SET_HELP = "change one setting, such as data.source=FOLDER, train.epochs=2 or store=URL"


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser(
        prog="thorflow",
        description="Train image classifiers with THOR on MindSpore, evaluate and publish them.",
        epilog="Exit status: 0 done, 2 bad input, 1 anything else. Try: thorflow run demo",
    )
    whole.add_argument("--version", action="version", version=metadata.version("thorflow"))
    commands = whole.add_subparsers(dest="command", required=True)
    recipe_help = f"a YAML file, or one of {', '.join(shipped_recipes())}"

    run = _command(commands, "run", "prepare, train, evaluate and publish", store=False)
    run.add_argument("recipe", nargs="?", metavar="RECIPE", help=recipe_help)
    classic.add_flags(run)

    doctor = _command(commands, "doctor", "check that a recipe could run here", store=False)
    doctor.add_argument("recipe", nargs="?", default="demo", metavar="RECIPE", help=recipe_help)
    doctor.add_argument("--store", metavar="URL", help="default: the recipe's")
    doctor.add_argument("--train", action="store_true", help="also check training on the devices")
    doctor.add_argument("--report", metavar="FILE", help="with --train: thorflow-doctor.json")

    table = _command(commands, "rank-table", "write HCCL's rank table", store=False)
    table.add_argument("hosts", nargs="*", metavar="HOST", help="default: this machine")
    table.add_argument("--devices", type=int, nargs="+", metavar="N", help="default: all")
    table.add_argument("--output", default="rank_table.json", help="default: %(default)s")

    serve = _command(commands, "serve", "serve the deployments and execute their runs", store=False)
    serve.add_argument("--recipe", help=f"{recipe_help} (default: demo)")
    for each in (run, serve, doctor, table):
        each.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=_SET_HELP)
    _add_serve_options(serve)

    prepare = _command(commands, "prepare", "check a source's images and write them to the store")
    prepare.add_argument("source", metavar="SOURCE", help="a folder, archive, table or map file")
    prepare.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="such as data.validation_share=0.2",
    )

    evaluate = _command(commands, "evaluate", "score a published model")
    evaluate.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    evaluate.add_argument(
        "--data", required=True, metavar="SOURCE", help="has val/<class>/ or just <class>/"
    )
    evaluate.add_argument("--ranks", type=int, help="processes that share the images")

    predict = _command(commands, "predict", "label images, or a table's rows")
    predict.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    predict.add_argument("images", nargs="+", metavar="IMAGE", help="a path or URL, or a CSV's")
    for each in (evaluate, predict):
        each.add_argument("--device", choices=["auto", "Ascend", "GPU", "CPU"], default="auto")

    models = commands.add_parser("models", help="work with the published models")
    _add_models_commands(models.add_subparsers(dest="action", required=True))
    store = commands.add_parser("store", help="look after a store")
    actions = store.add_subparsers(dest="action", required=True)
    check = _command(actions, "check", "read all of it, and list damage, orphans and leftovers")
    check.add_argument("--repair", action="store_true", help="restore, rebuild or clear them")
    return whole


def _add_serve_options(serve: argparse.ArgumentParser) -> None:
    serve.add_argument("--cron", help="when the nightly deployment runs (default: '0 2 * * *')")
    serve.add_argument("--timezone", help="of that schedule, such as Europe/Paris (default: UTC)")
    serve.add_argument("--notify", metavar="TYPE/NAME", help="a Prefect notification block")
    serve.add_argument(
        "--notify-after-hours",
        type=_count,
        metavar="N",
        help="without a nightly run (default: 26)",
    )
    serve.add_argument(
        "--deployments", metavar="FILE", help="a prefect.yaml, in place of the options above"
    )
    serve.add_argument("--limit", type=_count, default=1, help="runs at a time (default: 1)")
    serve.add_argument(
        "--port", type=int, default=4200, help="of the UI, without PREFECT_API_URL (default: 4200)"
    )


def _add_models_commands(actions: Any) -> None:
    listing = _command(actions, "list", "list the published versions")
    listing.add_argument("name", nargs="?", metavar="NAME")

    show = _command(actions, "show", "verify a version, and show it with the aliases' history")
    show.add_argument("model", metavar="MODEL", help=f"NAME, {_MODEL_HELP}")

    bring = _command(actions, "import", "publish weights from safetensors or a MindSpore .ckpt")
    bring.add_argument("url", metavar="URL")
    bring.add_argument("--name", required=True)
    bring.add_argument("--arch", required=True, choices=get_args(Architecture), type=str.lower)
    bring.add_argument("--classes", metavar="FILE", help="their names (default: 0, 1, 2…)")
    bring.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="data.preprocessing.*"
    )

    export = _command(actions, "export", "write a model for another runtime, and check it there")
    export.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    export.add_argument(
        "output", metavar="URL", help="ends in .mindir, .onnx, .ckpt or .safetensors"
    )
    export.add_argument(
        "--batch-size", type=_count, default=1, help="of MindIR's input (default: 1)"
    )

    promote = _command(actions, "promote", "make a version champion, whatever the gate said")
    promote.add_argument("model", metavar="NAME@VERSION")

    rollback = _command(actions, "rollback", "return to the last champion, and hold it")
    rollback.add_argument("name", metavar="NAME")
    choice = rollback.add_mutually_exclusive_group()
    choice.add_argument("--to", type=_count, metavar="VERSION", help="return to this one instead")
    choice.add_argument("--lift", action="store_true", help="let runs replace the champion again")

    prune = _command(actions, "prune", "remove what no alias or live run needs")
    prune.add_argument("name", metavar="NAME")
    prune.add_argument("--keep-versions", type=_count, metavar="N", help="the newest N stay")
    prune.add_argument(
        "--keep-runs", type=_count, metavar="N", help="the last N keep their checkpoints and data"
    )
    prune.add_argument("--dry-run", action="store_true", help="only say what would go")


def _command(group: Any, name: str, summary: str, store: bool = True) -> argparse.ArgumentParser:
    command = group.add_parser(name, help=summary, description=summary)
    if store:
        default = Settings().store
        command.add_argument("--store", default=default, metavar="URL", help="default: %(default)s")
    command.add_argument("--json", action="store_true", help="print the result as one JSON object")
    command.add_argument(
        "--verbose", action="store_true", help="show MindSpore's and Prefect's logs"
    )
    return command


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)
