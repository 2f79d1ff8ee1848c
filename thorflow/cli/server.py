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
from collections.abc import Callable, Iterator

import httpx

from thorflow.distributed.lifeline import PARENT_VARIABLE, die_with_parent
from thorflow.errors import ThorflowError

_START_SECONDS = 180


@contextlib.contextmanager
def prefect_api(*, verbose: bool) -> Iterator[Callable[[], None]]:
    """Yields a function that waits for the API. Import the flows first, while it starts."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
    if not verbose:
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

    if get_current_settings().api.url:
        yield lambda: None
        return

    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryFile() as output:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            env=os.environ | {PARENT_VARIABLE: str(os.getpid()), "PREFECT_UI_ENABLED": "false"},
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

        def wait() -> None:
            deadline = time.monotonic() + _START_SECONDS
            while server.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(httpx.TransportError):
                    if httpx.get(f"{url}/health", timeout=1, trust_env=False).is_success:
                        return
            output.seek(0)
            last_lines = output.read().decode(errors="replace").splitlines()[-10:]
            raise ThorflowError("\n".join(["Prefect's server did not start.", *last_lines]))

        # Prefect's client would send even these requests through a proxy.
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        os.environ["no_proxy"] = f"{direct},127.0.0.1".lstrip(",")
        try:
            with temporary_settings({PREFECT_API_URL: url}):
                try:
                    yield wait
                finally:
                    _send_what_is_queued()
        finally:
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(5)
            server.kill()
            server.wait()


def _send_what_is_queued() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=5)
    EventsWorker.drain_all(timeout=5)


def _serve(listener: int) -> None:
    die_with_parent()
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=True, final=True)
    config = uvicorn.Config(app, log_level="error", lifespan="on")
    uvicorn.Server(config).run([socket.socket(fileno=listener)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
