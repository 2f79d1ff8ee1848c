"""The `thorflow` command: its output and its exit status."""

import argparse
import contextlib
import json
import signal
import sys
import traceback

from thorflow.errors import InputError, ThorflowError

_INTERRUPTS = {signal.SIGINT, signal.SIGTERM}


def main(argv: list[str] | None = None) -> int:
    # The imports take a second. An interrupt waits for them, so that it gets a plain message.
    signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from thorflow.cli import dispatch
    from thorflow.cli.arguments import parser
    from thorflow.cli.terminal import Terminal

    arguments = argparse.Namespace(json=False, verbose=False)
    try:
        try:
            arguments = parser().parse_args(argv)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTS)
        with (
            Terminal(verbose=arguments.verbose) as terminal,
            contextlib.redirect_stdout(sys.stderr),
        ):
            result = dispatch.execute(arguments, terminal)
    except KeyboardInterrupt as interrupt:
        advice = getattr(interrupt, "__notes__", [])
        return _fail(arguments, " ".join(["Interrupted.", *advice]), 1)
    except ThorflowError as error:
        return _fail(arguments, str(error), 2 if isinstance(error, InputError) else 1)
    except Exception as error:
        if arguments.verbose:
            traceback.print_exc()
        return _fail(arguments, f"{type(error).__name__}: {error} (--verbose shows where)", 1)
    print(json.dumps(result) if arguments.json else dispatch.summary(arguments, result))
    return 1 if result.get("failed") else 0


def _fail(arguments: argparse.Namespace, message: str, status: int) -> int:
    print(f"Error: {message}", file=sys.stderr)
    if arguments.json:
        print(json.dumps({"error": message}))
    return status
