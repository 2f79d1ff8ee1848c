"""The `thorflow` command: its arguments, its output and its exit status."""

import argparse
import contextlib
import json
import signal
import sys
import traceback
from importlib import metadata

from thorflow.cli import commands, summaries
from thorflow.cli.terminal import Terminal
from thorflow.errors import InputError, ThorflowError
from thorflow.recipes.load import shipped_recipes
from thorflow.settings import Settings

_MODEL_HELP = "NAME@latest, NAME@champion, NAME@VERSION, or the URL of a version"


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            Terminal(verbose=arguments.verbose) as terminal,
            contextlib.redirect_stdout(sys.stderr),
        ):
            result = getattr(commands, arguments.command)(arguments, terminal)
    except KeyboardInterrupt:
        return _fail(arguments, "Interrupted.", 1)
    except ThorflowError as error:
        return _fail(arguments, str(error), 2 if isinstance(error, InputError) else 1)
    except Exception as error:
        if arguments.verbose:
            traceback.print_exc()
        return _fail(arguments, f"{type(error).__name__}: {error} (--verbose shows where)", 1)
    print(json.dumps(result) if arguments.json else getattr(summaries, arguments.command)(result))
    return 0


def _fail(arguments: argparse.Namespace, message: str, status: int) -> int:
    print(f"Error: {message}", file=sys.stderr)
    if arguments.json:
        print(json.dumps({"error": message}))
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="thorflow",
        description="Train image classifiers with THOR on MindSpore, evaluate and publish them.",
        epilog="Exit status: 0 done, 2 bad input, 1 anything else. Try: thorflow run demo",
    )
    parser.add_argument("--version", action="version", version=metadata.version("thorflow"))
    subparsers = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return subparsers.add_parser(name, help=summary, description=summary)

    run = command("run", "prepare, train, evaluate and publish")
    run.add_argument(
        "recipe", metavar="RECIPE", help=f"a YAML file, or one of {', '.join(shipped_recipes())}"
    )
    run.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change one setting, such as data.source=FOLDER, train.epochs=2 or store=URL",
    )

    prepare = command("prepare", "check a source's images and write them to the store")
    prepare.add_argument("source", metavar="SOURCE", help="has train/<class>/ and val/<class>/")

    evaluate = command("evaluate", "score a published model")
    evaluate.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    evaluate.add_argument(
        "--data", required=True, metavar="SOURCE", help="has val/<class>/ or just <class>/"
    )
    evaluate.add_argument("--ranks", type=int, help="processes that share the images")

    predict = command("predict", "label images with a published model")
    predict.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    predict.add_argument("images", nargs="+", metavar="IMAGE", help="a path or URL")

    for each in (evaluate, predict):
        each.add_argument("--device", choices=["auto", "Ascend", "GPU", "CPU"], default="auto")
    for each in (prepare, evaluate, predict):
        each.add_argument(
            "--store", default=Settings().store, metavar="URL", help="default: %(default)s"
        )
    for each in (run, prepare, evaluate, predict):
        each.add_argument("--json", action="store_true", help="print the result as one JSON object")
        each.add_argument(
            "--verbose", action="store_true", help="show MindSpore's and Prefect's logs"
        )
    return parser
