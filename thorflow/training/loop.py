"""The training loop. It knows no particular network, optimizer or exchange."""

import contextlib
import logging
import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mindspore import Tensor

from thorflow.cluster.heartbeat import heart
from thorflow.errors import DivergedError, RankError
from thorflow.parallel.collectives import world
from thorflow.registry.best import Best
from thorflow.registry.curves import Curves, Point
from thorflow.tensors.flat_buffer import Tensors
from thorflow.training.jobs import Progress
from thorflow.training.resuming import Saver
from thorflow.training.step import TrainStep, read

# Reading the loss makes the host wait for the device, so it is done by the clock.
REPORT_SECONDS = 1.0
# Twice the halvings that take a dynamic loss scale from its largest value to 1.
MOST_SKIPPED_IN_A_ROW = 48

log = logging.getLogger(__name__)


class _Unread(NamedTuple):
    """A step whose scalars are still on the device."""

    scalars: Tensor
    refreshes: int


@dataclass
class Loop:
    step: TrainStep
    total_steps: int
    batch_size: int
    report: Callable[[Progress], None]
    saver: Saver
    checkpoint_intervals: Sequence[int]
    history: Curves
    after_compiling: Callable[[], None] = lambda: None
    between_steps: list[Callable[[int], None]] = field(default_factory=list)
    """Each gets the number of steps done, also before the first."""
    seconds: float = 0.0
    waiting_seconds: float = 0.0
    """Time spent on input and checkpoints between steps."""
    best: Best | None = None
    """The best epoch so far, on rank 0. Checkpoints keep it."""
    stopped_at_epoch: int | None = None
    """A hook sets it, on all ranks, to end the run early."""
    _last_progress: Progress | None = None
    _reported_step: int = 0
    _unread: list[_Unread] = field(default_factory=list)
    _read_at: float = 0.0
    _stop_requested: bool = False

    def run(self, batches: Iterator[Tensors]) -> None:
        start = time.monotonic() - self.seconds
        first = self.step.steps
        self._read_at = stepped_at = time.monotonic()
        # Only rank 0 hears of a stop, so it must be able to write a checkpoint alone.
        may_stop = world()[0] == 0 and not self.saver.needs_all_ranks
        with contextlib.ExitStack() as cleanup:
            self._call_hooks()
            while self.stopped_at_epoch is None and (batch := next(batches, None)) is not None:
                self.waiting_seconds += time.monotonic() - stepped_at
                if self._take_step(*batch):
                    self._call_hooks()
                    stepped_at = time.monotonic()
                    self.seconds = stepped_at - start
                    if may_stop and self.step.steps == first + 1:  # Until now, a stop lost nothing.
                        before = signal.signal(signal.SIGTERM, self._request_stop)
                        cleanup.callback(signal.signal, signal.SIGTERM, before)
                    self._save_if_due()
                else:
                    stepped_at = time.monotonic()
                heart.beat()
            if self.stopped_at_epoch is not None:
                self._report_early_end()
            heart.expect_delay()
            self.saver.wait()

    def _call_hooks(self) -> None:
        for hook in self.between_steps:
            hook(self.step.steps)

    def _take_step(self, *batch: Tensor) -> bool:
        """Whether the batch was the last micro-batch of its step."""
        if compiles := self.step.compiles_next(*batch):
            heart.expect_delay()
        refreshes = self.step.optimizer.refreshes
        if self.step(*batch) is None:
            return False
        if compiles:
            self.after_compiling()
        self._unread.append(_Unread(self.step.scalars, self.step.optimizer.refreshes - refreshes))
        last = self.step.steps == self.total_steps
        if last or time.monotonic() - self._read_at >= REPORT_SECONDS:
            self._report()
        return True

    def _request_stop(self, *_: object) -> None:
        self._stop_requested = True

    def _save_if_due(self) -> None:
        done = self.step.steps
        stopping = self._stop_requested
        if stopping or any(done % interval == 0 for interval in self.checkpoint_intervals):
            self._report()
            heart.expect_delay()
            self.saver.save(self.seconds, self.history, self.best)
        if stopping:
            if self.saver.wait():
                log.info("Stopping with a checkpoint of step %d", done)
            raise RankError("It was told to stop, by SIGTERM.")

    def _report(self) -> None:
        if not self._unread:
            return
        unread = self._unread
        self._unread = []
        rows = [step.scalars.asnumpy().tolist() for step in unread]  # waits for the device
        seconds = (time.monotonic() - self._read_at) / len(unread)
        self._read_at = time.monotonic()
        first = self.step.steps - len(unread)
        for index, (step, row) in enumerate(zip(unread, rows, strict=True), first):
            scalars = dict(zip(self.step.scalar_names, row, strict=True))
            loss = scalars.pop("loss")
            accuracy = scalars.pop("accuracy", None)
            share = index / self.total_steps
            self.history.add(share, loss, accuracy, seconds, step.refreshes, scalars)
        self._last_progress = Progress(
            step=self.step.steps,
            total_steps=self.total_steps,
            loss=loss if math.isfinite(loss) else None,
            images_per_second=self.batch_size / seconds,
            points=self._new_points(),
        )
        self.report(self._last_progress)
        self._check_divergence()

    def _report_early_end(self) -> None:
        """So that a progress bar ends."""
        self._report()
        if last := self._last_progress:
            self.report(last.model_copy(update={"total_steps": last.step, "points": ()}))

    def _new_points(self) -> tuple[Point, ...]:
        after = self._reported_step
        self._reported_step = self.history.settled_step()
        if after == self._reported_step:
            return ()
        points = self.history.points(self.batch_size)
        return tuple(point for point in points if after < point.step <= self._reported_step)

    def _check_divergence(self) -> None:
        skipped = int(read(self.step.loss_scale.skipped))
        in_a_row = read(self.step.loss_scale.longest_skip)
        if in_a_row >= MOST_SKIPPED_IN_A_ROW or 2 * skipped > self.total_steps:
            raise DivergedError(
                f"Training diverged: {skipped} of {self.step.steps} steps were not finite. "
                "Lower optimizer.rate.peak or train.loss_scale.initial."
            )
