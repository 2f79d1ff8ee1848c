"""What a run leaves in the store."""

from typing import Any, Literal

from pydantic import Field

from thorflow.records.model import Code, ModelRef, ModelSpec, StoredFile, TrainingCounts
from thorflow.records.record import Record
from thorflow.records.transfer import Search

Outcome = Literal["promoted", "too_close", "refused"]
UNRECORDED_CODE = Code(version="0.1.0", commit=None, sha256="")
"""That version did not say which code took a run's steps."""


class Parent(Record):
    """The published model, or the checkpoint, whose weights a run starts from."""

    title: str
    name: str | None = None
    version: int | None = None
    model: ModelRef
    optimizer_state: StoredFile | None = None


class RunRecord(Record):
    settings: dict[str, Any]
    """Plain values, so that a run opens whatever has become of a setting since."""
    fingerprint: str
    time: str
    parent: Parent | None = None
    search: Search | None = None
    sources: dict[str, str] = Field(default_factory=dict)
    """Checksums of the user's own network and loss, by file."""


class RunMark(Record):
    """When a run expired, or when it was restarted and from which stage."""

    time: str
    stage: str | None = None


class CheckpointRecord(Record):
    step: int
    train_seconds: float
    parts: int
    """How many ranks left state of their own beside it."""
    model: ModelSpec | None
    arithmetic: str | None = None
    """What computed the steps so far: the device, its kernels and their precision."""
    best_step: int | None = None
    """Of the best epoch so far, whose weights the run stores on their own."""
    code: tuple[Code, ...] = (UNRECORDED_CODE,)
    """Each that took steps so far, in their order."""


class Trained(TrainingCounts):
    last_code: Code = UNRECORDED_CODE
    """What took the last step. An upgrade may come between that and publishing."""

    def code_other_than(self, code: Code) -> tuple[Code, ...]:
        everything = (*self.earlier_code, self.last_code)
        return tuple(each for each in everything if each.sha256 != code.sha256)


class TrainResult(Trained):
    model: ModelRef


class Publication(Record):
    version: int
    model_url: str
    weights_url: str
    report_url: str
    promoted: bool
    promotion_reason: str
    outcome: Outcome
    """With `too_close` the champion stays, but nothing is wrong."""
    samples_needed: int | None = None
    """About how many more validation samples would settle a night that is too close to call."""
