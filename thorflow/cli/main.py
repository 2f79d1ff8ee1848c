"""The `thorflow` command: its output and its exit status."""

import argparse
import contextlib
import json
import signal
import sys
import traceback

from thorflow.cli import commands, convert, doctor, models, summaries
from thorflow.cli.arguments import parser
from thorflow.cli.terminal import Terminal
from thorflow.errors import InputError, ThorflowError


def main(argv: list[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            Terminal(verbose=arguments.verbose) as terminal,
            contextlib.redirect_stdout(sys.stderr),
        ):
            if arguments.command == "models":
                module = convert if arguments.action in ("import", "export") else models
                result = getattr(module, _name(arguments))(arguments)
            else:
                module = doctor if arguments.command in ("doctor", "rank-table") else commands
                result = getattr(module, _name(arguments))(arguments, terminal)
    except KeyboardInterrupt:
        return _fail(arguments, "Interrupted.", 1)
    except ThorflowError as error:
        return _fail(arguments, str(error), 2 if isinstance(error, InputError) else 1)
    except Exception as error:
        if arguments.verbose:
            traceback.print_exc()
        return _fail(arguments, f"{type(error).__name__}: {error} (--verbose shows where)", 1)
    print(json.dumps(result) if arguments.json else getattr(summaries, _name(arguments))(result))
    return 1 if result.get("failed") else 0


def _name(arguments: argparse.Namespace) -> str:
    if arguments.command == "models":
        return f"models_{arguments.action}"
    return arguments.command.replace("-", "_")


def _fail(arguments: argparse.Namespace, message: str, status: int) -> int:
    print(f"Error: {message}", file=sys.stderr)
    if arguments.json:
        print(json.dumps({"error": message}))
    return status
