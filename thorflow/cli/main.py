"""The `thorflow` command: its output and its exit status."""

import atexit
import contextlib
import gc
import json
import os
import select
import signal
import sys
import traceback
from typing import TYPE_CHECKING

from thorflow.errors import InputError, ThorflowError

if TYPE_CHECKING:
    from thorflow.cli.invocation import Invocation

_INTERRUPTS = {signal.SIGINT, signal.SIGTERM}
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""With Python's 700, a sixth of the imports' time goes to looking for garbage."""


def main(argv: list[str] | None = None) -> int:
    # The imports take a second. An interrupt waits for them, so that it gets a plain message.
    signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # A last collection would only delay the exit.
    from thorflow.cli.terminal import Terminal, harmless

    as_json = verbose = False
    try:
        try:
            invocation = _parse(argv)
            if isinstance(invocation, int):
                return invocation
            as_json = invocation.as_json
            verbose = invocation.verbose
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTS)
        with Terminal(verbose=verbose) as terminal, contextlib.redirect_stdout(sys.stderr):
            result = invocation.execute(terminal)
        if text := json.dumps(result) if as_json else invocation.summarise(result):
            print(harmless(text))
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        advice = getattr(interrupt, "__notes__", [])
        return _fail(" ".join(["Interrupted.", *advice]), 1, as_json)
    except ThorflowError as error:
        return _fail(str(error), 2 if isinstance(error, InputError) else 1, as_json)
    except Exception as error:
        if isinstance(error, BrokenPipeError) and _reader_has_left():
            # Or Python would fail again, when it flushes at its exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        if verbose:
            traceback.print_exc()
        return _fail(f"{type(error).__name__}: {error} (--verbose shows where)", 1, as_json)
    return 1 if result.get("failed") else 0


def _parse(argv: list[str] | None) -> "Invocation | int":
    """An exit status where nothing is left to do: after help, the version or a usage error."""
    from typer import TyperException
    from typer.main import get_command

    from thorflow.cli.app import app

    try:
        return get_command(app).main(argv, prog_name="thorflow", standalone_mode=False)
    except TyperException as error:
        print(f"Error: {error.format_message()}\nAdd --help to see the usage.", file=sys.stderr)
        return error.exit_code


def _reader_has_left() -> bool:
    """Of standard output, as `head` does. A broken pipe may also be a server's."""
    poll = select.poll()
    poll.register(1, select.POLLERR)
    return bool(poll.poll(0))


def _fail(message: str, status: int, as_json: bool) -> int:
    from thorflow.cli.terminal import harmless

    print(f"Error: {harmless(message)}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
    return status
