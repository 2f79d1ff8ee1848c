"""A Prefect server for the length of one command, where the user has none.

Prefect can start one itself, but that one outlives a killed command, dies of the same Ctrl-C that
it should record, and starts only after the flow's imports.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import httpx

from thorflow.cluster.lifeline import PARENT_VARIABLE, die_with_parent
from thorflow.errors import InputError, ThorflowError

_START_SECONDS = 180


@contextlib.contextmanager
def prefect_api(*, verbose: bool, port: int | None = None) -> Iterator[Callable[[], None]]:
    """Yields a function that waits for the API, and starts it again if it has died.

    Import the flows first, while it starts. With `port`, it has the UI, schedules and automations.
    """
    os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
    if not verbose:
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    # Said more plainly below, where it matters.
    warnings.filterwarnings("ignore", "Failed to create the Prefect home")
    from prefect.settings import (
        PREFECT_API_URL,
        PREFECT_UI_URL,
        get_current_settings,
        temporary_settings,
    )

    if get_current_settings().api.url:
        yield lambda: None
        return

    _check_home(get_current_settings().home)
    # Prefect's client would send even these requests through a proxy.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    os.environ["no_proxy"] = f"{direct},127.0.0.1".lstrip(",")
    with _listen(port or 0) as listener, tempfile.TemporaryFile() as output:
        server = _Server(listener, output, whole=port is not None)
        try:
            with temporary_settings({PREFECT_API_URL: server.api, PREFECT_UI_URL: server.url}):
                try:
                    yield server.wait
                finally:
                    _send_what_is_queued()
        finally:
            server.stop()


class _Server:
    _answered: bool
    _waited = False

    def __init__(self, listener: socket.socket, output: IO[bytes], whole: bool) -> None:
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.api = f"{self.url}/api"
        self._listener = listener
        self._output = output
        self._whole = whole
        self._start()

    def wait(self) -> None:
        if self._waited and self._process.poll() is not None:
            self._start()
        self._waited = True
        if self._answered:
            return
        deadline = time.monotonic() + _START_SECONDS
        # One client for all tries: making one loads certificates, while the server needs the cores.
        with httpx.Client(timeout=1, trust_env=False) as client:
            while not self._answered:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    lines = ["Prefect's server did not start.", *self._errors()]
                    raise ThorflowError("\n".join(lines))
                with contextlib.suppress(httpx.TransportError):
                    self._answered = client.get(f"{self.api}/health").is_success

    def stop(self) -> None:
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        self._process.wait()

    def _errors(self) -> list[str]:
        """The end of its output, without the frames of a traceback."""
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").splitlines()
        return [line for line in lines if line and not line.startswith((" ", "Traceback"))][-4:]

    def _start(self) -> None:
        settings = {
            PARENT_VARIABLE: str(os.getpid()),
            "PREFECT_UI_ENABLED": str(self._whole),
            "PREFECT_UI_URL": self.url,
            "PREFECT_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # It would fail a run whose pause is over, where the UI says that it goes on.
            "PREFECT_SERVER_SERVICES_PAUSE_EXPIRATIONS_ENABLED": "false",
        }
        descriptor = self._listener.fileno()
        self._answered = False
        self._process: subprocess.Popen[bytes] = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(descriptor), str(int(self._whole))],
            env=os.environ | settings,
            pass_fds=[descriptor],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,
        )


def _check_home(home: Path) -> None:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        raise InputError(
            f"Prefect keeps its database in {home}, but can't write there: {error.strerror}. "
            "Set PREFECT_HOME to a folder that you can write to."
        ) from error


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Can't listen on port {port}: {error}. Give another --port or, to join a Prefect "
            f"server there, set PREFECT_API_URL=http://127.0.0.1:{port}/api."
        ) from error


def _send_what_is_queued() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=5)
    EventsWorker.drain_all(timeout=5)


if __name__ == "__main__":
    die_with_parent()  # Before the imports, which take seconds.
    from thorflow.cli.server_process import serve

    serve(int(sys.argv[1]), sys.argv[2] == "1")
