"""Runs the model on one thread. What arrives while it works goes into its next batch."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from thorflow.workloads.predicting.predictor import Predictor
from thorflow.workloads.predictions import Json

_ENOUGH_SAMPLES = 16


class _Work(NamedTuple):
    predictor: Predictor
    top: int
    inputs: Any
    answers: asyncio.Future[list[Json]]


class Batcher:
    def __init__(self, observe: Callable[[int], None]) -> None:
        self._observe = observe
        self._waiting: deque[_Work] = deque()
        self._thread = ThreadPoolExecutor(1)
        self._working: asyncio.Task[None] | None = None

    async def answers(self, predictor: Predictor, inputs: Any, top: int) -> list[Json]:
        work = _Work(predictor, top, inputs, asyncio.get_running_loop().create_future())
        self._waiting.append(work)
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await work.answers

    async def _work(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft()]
            while self._waiting and _has_room(batch, self._waiting[0]):
                batch.append(self._waiting.popleft())
            await self._answer(batch)

    async def _answer(self, batch: list[_Work]) -> None:
        first = batch[0]
        parts = [work.inputs for work in batch]
        joined = _joined(parts)
        self._observe(len(joined))
        try:
            answers = await asyncio.wrap_future(
                self._thread.submit(first.predictor.answers, joined, first.top)
            )
        except Exception as error:
            if len(batch) > 1:  # One request's input must not fail the others.
                for work in batch:
                    await self._answer([work])
            elif not first.answers.done():
                first.answers.set_exception(error)
            return
        remaining = iter(answers)
        for work in batch:
            own = [next(remaining) for _ in range(len(work.inputs))]
            if not work.answers.done():
                work.answers.set_result(own)


def _has_room(batch: list[_Work], work: _Work) -> bool:
    first = batch[0]
    is_alike = work.predictor is first.predictor and work.top == first.top
    can_join = isinstance(first.inputs, list | np.ndarray)
    return is_alike and can_join and sum(len(each.inputs) for each in batch) < _ENOUGH_SAMPLES


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return [each for part in parts for each in part]
