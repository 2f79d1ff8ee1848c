"""Who may ask, and how much may be under way at once."""

import asyncio
import contextlib
import hmac
import ipaddress
from collections.abc import Iterator
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from starlette.types import Message

TOKEN_VARIABLE = "THORFLOW_ENDPOINT_TOKEN"
MOST_UPLOAD_BYTES = 64 * 2**20
MOST_JSON_BYTES = 8 * 2**20
MOST_REQUESTS = 64
_MOST_BYTES_IN_ALL = 256 * 2**20
_UPLOAD_SECONDS = 120


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Admission:
    def __init__(self, token: str | None) -> None:
        self.token = token
        self.requests = 0
        self._bytes = 0

    def refusal(self, request: Request) -> HTTPException | None:
        if self.token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and hmac.compare_digest(
                given.encode(), self.token.encode()
            ):
                return None
            hint = "Send the endpoint's token, as in Authorization: Bearer TOKEN."
            return HTTPException(401, hint, {"WWW-Authenticate": "Bearer"})
        # A page from elsewhere can make a browser on this machine send a request.
        host = request.headers.get("host", "localhost")
        with contextlib.suppress(ValueError):
            origin = urlsplit(request.headers.get("origin", f"//{host}"))
            if origin.netloc == host and is_loopback(origin.hostname or ""):
                return None
        return HTTPException(403, f"For another host name or page, set {TOKEN_VARIABLE}.")

    def check(self, request: Request) -> None:
        if refusal := self.refusal(request):
            raise refusal

    @contextlib.contextmanager
    def admitted(self, request: Request, limit: int) -> Iterator[Request]:
        """Yields the request, with a body that stops at the limits."""
        too_large = HTTPException(
            413, f"The request is larger than the limit of {limit >> 20} MiB."
        )
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        if self.requests >= MOST_REQUESTS:
            raise _busy()
        received = 0
        deadline = asyncio.get_running_loop().time() + _UPLOAD_SECONDS

        async def receive() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout_at(deadline):
                    message = await request.receive()
            except TimeoutError:
                raise HTTPException(408, f"The upload took over {_UPLOAD_SECONDS} s.") from None
            size = len(message.get("body", b""))
            received += size
            self._bytes += size
            if received > limit:
                raise too_large
            if self._bytes > _MOST_BYTES_IN_ALL:
                raise _busy()
            return message

        self.requests += 1
        try:
            yield Request(request.scope, receive)
        finally:
            self.requests -= 1
            self._bytes -= received


def _busy() -> HTTPException:
    return HTTPException(503, "The endpoint is overloaded. Try again soon.", {"Retry-After": "1"})
