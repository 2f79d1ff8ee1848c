"""From an admitted request to its predictions."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile

from thorflow.cluster.plan import usable_cores
from thorflow.endpoint import uploads
from thorflow.endpoint.batching import Batcher
from thorflow.endpoint.follower import Served
from thorflow.endpoint.metrics import Metrics
from thorflow.endpoint.unsure import UnsureInputs
from thorflow.errors import InputError
from thorflow.storage.scratch import scratch_folder
from thorflow.workloads.predictions import Json

Result = TypeVar("Result")

_IMAGES_AT_ONCE = 4
"""Of one request. Small files can decode to large arrays."""
_MOST_READERS = 8


def is_json(request: Request) -> bool:
    return "json" in request.headers.get("content-type", "").partition(";")[0].lower()


class Answerer:
    def __init__(self, metrics: Metrics, unsure: UnsureInputs | None) -> None:
        self._metrics = metrics
        self._unsure = unsure
        self._batcher = Batcher(metrics.batches.observe)
        self._readers = ThreadPoolExecutor(min(_MOST_READERS, usable_cores()))

    async def answer(self, request: Request, served: Served, top: int) -> list[Json]:
        if is_json(request):
            rows = await self._aside(uploads.read_rows, served.predictor, await request.body())
            return await self._predict(served, rows, top)
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise HTTPException(415, "Send multipart/form-data with the field `file`, or JSON.")
        async with request.form(max_files=uploads.MOST_FILES, max_fields=16) as form:
            files = [each for each in form.getlist("file") if isinstance(each, UploadFile)]
            if not files or len(files) < len(form.getlist("file")):
                raise InputError("The field `file` must hold a file, as in curl -F file=@cat.jpg.")
            return await self._of_files(served, files, top)

    async def _of_files(self, served: Served, files: list[UploadFile], top: int) -> list[Json]:
        predictions: list[Json] = []
        at_once = _IMAGES_AT_ONCE if served.predictor.takes_bytes else 1
        for start in range(0, len(files), at_once):
            started = (self._of_file(served, file, top) for file in files[start : start + at_once])
            for result in await asyncio.gather(*started, return_exceptions=True):
                if isinstance(result, BaseException):
                    raise result
                predictions += result
            uploads.check_rows(len(predictions))
        return predictions

    async def _of_file(self, served: Served, file: UploadFile, top: int) -> list[Json]:
        given = served.predictor, file.filename or "upload", await file.read()
        with contextlib.ExitStack() as cleanup:
            if served.predictor.takes_bytes:
                upload = await self._aside(uploads.read_image, *given)
            else:
                folder = cleanup.enter_context(scratch_folder())
                upload = await self._aside(uploads.read_file, *given, folder, bool(self._unsure))
            return await self._predict(served, upload, top)

    async def _predict(self, served: Served, upload: uploads.Upload, top: int) -> list[Json]:
        predictions: list[Json] = []
        for places, inputs in upload.batches:
            answers = await self._batcher.answers(served.predictor, inputs, top)
            predictions += [place | answer for place, answer in zip(places, answers, strict=True)]
        self._metrics.predictions.labels(served.predictor.name).inc(len(predictions))
        for prediction in predictions:
            served.drift.add(prediction)
        for sample, prediction in zip(upload.samples, predictions, strict=False):
            if self._unsure and self._unsure.wants(served, prediction):
                await self._aside(self._unsure.keep, served, sample, prediction)
        return predictions

    async def _aside(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self._readers.submit(work, *arguments))
