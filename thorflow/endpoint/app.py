"""The endpoint's routes."""

import json
import logging
import time
from importlib import metadata, resources
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException as Refusal
from starlette.requests import ClientDisconnect

from thorflow.endpoint import admission, openapi
from thorflow.endpoint.answering import Answerer, is_json
from thorflow.endpoint.follower import Follower
from thorflow.endpoint.metrics import Metrics
from thorflow.endpoint.unsure import UnsureInputs
from thorflow.endpoint.uploads import TooLarge
from thorflow.errors import InputError
from thorflow.report.templates import render
from thorflow.workloads.ranked import TOP

_NOTHING_FROM_ELSEWHERE = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; style-src 'unsafe-inline'"
}
Top = Annotated[int, Query(ge=1, le=1000, description="How many classes are ranked.")]
Precision = Annotated[
    float | None, Query(description="Such as 0.95. Marks the labels too doubtful for it as unsure.")
]

log = logging.getLogger(__name__)


def create_app(follower: Follower, token: str | None, unsure: UnsureInputs | None) -> FastAPI:
    # FastAPI's own pages load their scripts from a CDN.
    app = FastAPI(
        title=f"Thorflow: {follower.model}",
        version=metadata.version("thorflow"),
        docs_url=None,
        redoc_url=None,
        exception_handlers={Refusal: _refused, RequestValidationError: _refused},
    )
    door = admission.Admission(token)
    metrics = Metrics(follower, unsure)
    answerer = Answerer(metrics, unsure)

    async def answer(request: Request, top: int, precision: float | None) -> Response:
        door.check(request)
        served = follower.served
        predictor = served.predictor
        least = None if precision is None else predictor.threshold_for(precision).threshold
        limit = admission.MOST_JSON_BYTES if is_json(request) else admission.MOST_UPLOAD_BYTES
        with door.admitted(request, limit) as bounded:
            predictions = await answerer.answer(bounded, served, top)
        for prediction in predictions if least is not None else ():
            prediction["unsure"] = prediction["probability"] < least
        model = {"model": predictor.name, "workload": predictor.model.workload}
        return _json(model | {"predictions": predictions})

    @app.post("/predict", openapi_extra=openapi.PREDICT, responses=openapi.REPLIES)
    async def predict(request: Request, top: Top = TOP, precision: Precision = None) -> Response:
        """Answers for images, or for a table's rows, in their order."""
        began = time.perf_counter()
        try:
            response = await answer(request, top, precision)
        except Exception as error:
            response = await _refused(request, error)
        metrics.requests.labels(response.status_code).inc()
        metrics.seconds.observe(time.perf_counter() - began)
        return response

    @app.get("/health")
    async def health(request: Request) -> Response:
        """The status is "ok", or "degraded" while the alias's version can't be loaded."""
        problem = follower.problem()
        status = {"status": "degraded" if problem else "ok"}
        if door.refusal(request):
            return _json(status)
        version = {"model": follower.served.predictor.name, "follows": follower.model}
        return _json(status | version | {"problem": problem})

    @app.get("/ready")
    async def ready() -> Response:
        """It listens only once a version is loaded and warm, and is then ready until it stops."""
        return _json({"ready": True})

    @app.get("/metrics")
    async def prometheus(request: Request) -> Response:
        """For Prometheus: requests, times, batches, the version and drift."""
        door.check(request)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        takes_images = follower.served.predictor.takes_bytes
        values = {"model": follower.model, "has_token": bool(token), "takes_images": takes_images}
        return HTMLResponse(render("endpoint/try.html", **values), headers=_NOTHING_FROM_ELSEWHERE)

    @app.get("/try.js", include_in_schema=False)
    async def script() -> Response:
        source = resources.files("thorflow.report").joinpath("endpoint/try.js").read_bytes()
        return Response(source, media_type="text/javascript")

    @app.get("/docs", include_in_schema=False)
    async def docs(request: Request) -> Response:
        html = render(
            "endpoint/api.html", api=app.openapi(), url=request.base_url, has_token=bool(token)
        )
        return HTMLResponse(html, headers=_NOTHING_FROM_ELSEWHERE)

    return app


async def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = InputError(f"{first['loc'][-1]}: {first['msg']}.")
    if isinstance(error, InputError | ClientDisconnect):
        error = HTTPException(413 if isinstance(error, TooLarge) else 400, str(error))
    if not isinstance(error, Refusal):
        log.warning("A request failed. %s: %s", type(error).__name__, error)
        error = HTTPException(500, "The model failed. The endpoint's log says why.")
    response = _json({"error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response


def _json(content: dict[str, Any], status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")
