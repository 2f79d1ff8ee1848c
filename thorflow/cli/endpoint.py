"""`thorflow endpoint`."""

import contextlib
import gc
import os
import socket
import sys

import uvicorn

from thorflow.cli.summaries import Result
from thorflow.endpoint.admission import TOKEN_VARIABLE, is_loopback
from thorflow.endpoint.app import create_app
from thorflow.endpoint.follower import Follower
from thorflow.endpoint.unsure import UnsureInputs
from thorflow.errors import InputError
from thorflow.storage.urls import absolute

_SHORTEST_TOKEN = 8
_MOST_CONNECTIONS = 1000
_USUAL_COLLECTION_THRESHOLD = 700


def endpoint(
    model: str, store: str, host: str, port: int, keep: str | None, most: int, below: float
) -> Result:
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if not (token or is_loopback(host)):
        raise InputError(
            f"Others could reach {host!r}, so it needs a token. Set {TOKEN_VARIABLE}, as with "
            "openssl rand -hex 16."
        )
    if token and not (len(token) >= _SHORTEST_TOKEN and token.isascii()):
        raise InputError(f"{TOKEN_VARIABLE} must be {_SHORTEST_TOKEN} or more ASCII characters.")
    with _bound(host, port) as listener:
        follower = Follower(model, absolute(store))
        try:
            unsure = _unsure_inputs(follower, keep, most, below) if keep else None
            config = uvicorn.Config(
                create_app(follower, token, unsure),
                log_level="error",
                limit_concurrency=_MOST_CONNECTIONS,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=20,
            )
            gc.set_threshold(_USUAL_COLLECTION_THRESHOLD)  # A cycle may hold an upload.
            listener.listen(_MOST_CONNECTIONS)
            url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
            print(
                f"{follower.served.predictor.name} answers at {url}",
                file=sys.__stdout__,
                flush=True,
            )
            with contextlib.suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])
        finally:
            follower.stop()
    return {}


def _unsure_inputs(follower: Follower, folder: str, most: int, below: float) -> UnsureInputs:
    served = follower.served
    example = served.predictor.example()
    if example is None or served.predictions.confidence(served.predictor.predict(example)) is None:
        raise InputError(
            f"{served.predictor.name} gives no probability for --keep-unsure to go by."
        )
    return UnsureInputs(folder, most, below)


def _bound(host: str, port: int) -> socket.socket:
    # asyncio turns off Nagle's 40 ms delay only where the protocol is spelled out.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"Can't listen on {host}, port {port}: {error.strerror}.") from error
    return listener
