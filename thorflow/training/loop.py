"""The training loop. It knows no particular network, optimizer or exchange."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mindspore import Tensor

from thorflow.data.loader import Batch
from thorflow.distributed.jobs import Progress
from thorflow.errors import DivergedError
from thorflow.training.checkpoints import Checkpoint, Checkpoints
from thorflow.training.step import TrainStep, read

# Reading the loss makes the host wait for the device, so it is done by the clock.
REPORT_SECONDS = 1.0
# Twice the halvings that take a dynamic loss scale from its largest value to 1.
MOST_SKIPPED_IN_A_ROW = 48


@dataclass
class Loop:
    step: TrainStep
    total_steps: int
    batch_size: int
    report: Callable[[Progress], None]
    checkpoints: Checkpoints | None
    """None on the ranks that don't write."""
    checkpoint_steps: int
    seconds: float = 0.0
    waiting_seconds: float = 0.0
    """Time spent on input and checkpoints between steps."""

    def run(self, batches: Iterator[Batch]) -> None:
        start = time.monotonic() - self.seconds
        reported_at = stepped_at = time.monotonic()
        reported_step = self.step.steps
        for inputs, labels in batches:
            batch = Tensor(inputs), Tensor(labels)
            self.waiting_seconds += time.monotonic() - stepped_at
            loss = self.step(*batch)
            done = self.step.steps
            if done == self.total_steps or time.monotonic() - reported_at >= REPORT_SECONDS:
                self._report(read(loss), done - reported_step, reported_at)
                reported_at, reported_step = time.monotonic(), done
            stepped_at = time.monotonic()
            self.seconds = stepped_at - start
            if self.checkpoints and done % self.checkpoint_steps == 0:
                self.checkpoints.save(Checkpoint(done, self.seconds, self.step.state()))
        if self.checkpoints:
            self.checkpoints.wait()

    def _report(self, loss: float, steps: int, since: float) -> None:
        self.report(
            Progress(
                step=self.step.steps,
                total_steps=self.total_steps,
                loss=loss if math.isfinite(loss) else None,
                images_per_second=steps * self.batch_size / (time.monotonic() - since),
            )
        )
        skipped = int(read(self.step.loss_scale.skipped))
        in_a_row = read(self.step.loss_scale.longest_skip)
        if in_a_row >= MOST_SKIPPED_IN_A_ROW or 2 * skipped > self.total_steps:
            raise DivergedError(
                f"Training diverged: {skipped} of {self.step.steps} steps were not finite. "
                "Lower optimizer.rate.peak or train.loss_scale.initial."
            )
