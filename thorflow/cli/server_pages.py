"""Shows the reports in a store, since Prefect's UI can link to no file."""

import asyncio
import re
from uuid import UUID

import httpx
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, PlainTextResponse

from thorflow.storage.folder import Folder

_PAGE = re.compile(r"(.*/(?:models/[^/]+/versions/\d+|datasets/[0-9a-f]+))/(report\.html)")
# No script of a stored page may run as Prefect's UI.
_SANDBOX = {"Content-Security-Policy": "sandbox"}


def with_pages(prefect: FastAPI) -> FastAPI:
    pages = FastAPI(openapi_url=None)

    @pages.get("/pages")
    def is_here() -> bool:
        return True

    @pages.get("/pages/{flow_run}/{description}")
    async def page(request: Request, flow_run: UUID, description: str) -> Response:
        # Through the API, which checks the password if it has one.
        headers = {key: value for key, value in request.headers.items() if key == "authorization"}
        of_run = {"artifacts": {"flow_run_id": {"any_": [str(flow_run)]}}}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(prefect)) as api:
            # As a task of its own, since Prefect lets each have only one request under way.
            found = await asyncio.create_task(
                api.post("http://prefect/api/artifacts/filter", json=of_run, headers=headers)
            )
        for artifact in found.json() if found.is_success else ():
            place = _PAGE.fullmatch((artifact.get("metadata_") or {}).get("page", ""))
            if place and artifact["description"] == description:
                return await run_in_threadpool(_read, *place.groups())
        return PlainTextResponse("Prefect no longer has that run's report.", 404)

    prefect.mount("/api/thorflow", pages)
    prefect.router.routes.insert(0, prefect.router.routes.pop())  # Or /api would take it.
    return prefect


def _read(folder: str, name: str) -> Response:
    try:
        if (html := Folder(folder).read(name)) is not None:
            return HTMLResponse(html, headers=_SANDBOX)
    except Exception as error:  # Each file system has its own.
        return PlainTextResponse(f"Can't read {folder}/{name}: {error}", 502)
    return PlainTextResponse(f"{folder}/{name} is gone. It may have been pruned.", 404)
