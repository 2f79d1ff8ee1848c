"""Prefect's server as Thorflow runs it: beside others of its kind, and patient with SQLite."""

import asyncio
import fcntl
import socket
import time

import uvicorn
from prefect.server.api.server import create_app
from prefect.settings import get_current_settings
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thorflow.cli.server_pages import with_pages

_PATIENCE_SECONDS = 60
_PAUSE_SECONDS = 0.05


def serve(listener: int, whole: bool) -> None:
    app = _RetryWhileBusy(with_pages(create_app(ephemeral=not whole, final=True)))
    config = uvicorn.Config(app, log_level="error", lifespan="on")
    _Server(config).run([socket.socket(fileno=listener)])


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # Two servers that migrate one database at once break each other.
        with (get_current_settings().home / "thorflow-start.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            await super().startup(sockets)


class _RetryWhileBusy:
    """Repeats a write that got status 503, as Prefect's client does and its UI does not.

    SQLite refuses at once a transaction that has read and then finds another one writing.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._one_at_a_time = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "GET":
            return await self._app(scope, receive, send)
        request = [await receive()]
        while request[-1].get("more_body"):
            request.append(await receive())
        give_up = time.monotonic() + _PATIENCE_SECONDS
        refused = await self._is_refused(scope, request, receive, send, last_try=False)
        while refused:
            async with self._one_at_a_time:  # Or they would refuse each other.
                await asyncio.sleep(_PAUSE_SECONDS)
                last_try = time.monotonic() > give_up
                refused = await self._is_refused(scope, request, receive, send, last_try)

    async def _is_refused(
        self, scope: Scope, request: list[Message], receive: Receive, send: Send, last_try: bool
    ) -> bool:
        unread = list(request)
        refused = False

        async def replay() -> Message:
            return unread.pop(0) if unread else await receive()

        async def send_unless_refused(message: Message) -> None:
            nonlocal refused
            refused |= message.get("status") == 503 and not last_try
            if not refused:
                await send(message)

        try:
            await self._app(dict(scope), replay, send_unless_refused)
        except Exception:  # Starlette raises the error again once it has answered.
            if not refused:
                raise
        return refused
