"""From parsed arguments to the function that does the command, and to its summary."""

from argparse import Namespace

from thorflow.cli import commands, convert, doctor, models, predict, prepare, store, summaries
from thorflow.cli.summaries import Result
from thorflow.cli.terminal import Terminal

_MODULES = {"doctor": doctor, "rank-table": doctor, "predict": predict, "prepare": prepare}


def execute(arguments: Namespace, terminal: Terminal) -> Result:
    if arguments.command == "store":
        return store.store_check(arguments)
    if arguments.command == "models":
        module = convert if arguments.action in ("import", "export") else models
        return getattr(module, _name(arguments))(arguments)
    return getattr(_MODULES.get(arguments.command, commands), _name(arguments))(arguments, terminal)


def summary(arguments: Namespace, result: Result) -> str:
    return getattr(summaries, _name(arguments))(result)


def _name(arguments: Namespace) -> str:
    if arguments.command in ("models", "store"):
        return f"{arguments.command}_{arguments.action}"
    return arguments.command.replace("-", "_")
