"""The small records by which writers agree: claims, moves of an alias, locks and leases."""

from typing import Literal

from pydantic import Field

from thorflow.records.record import Record


class Claim(Record):
    """The run that owns a version's number."""

    run_id: str
    weights_sha256: str


class ClaimIndex(Record):
    version: int


class Shortfall(Record):
    """The score that successive champions have lost since the best of them."""

    overall: float = 0.0
    per_class: dict[str, float] = Field(default_factory=dict)
    metric: str | None = None
    """Of `overall`. None is the workload's default."""
    other_metrics: dict[str, float] = Field(default_factory=dict)
    """What was lost while the gate went by these. Each counts again when its metric returns."""

    def in_metric(self, metric: str, default: str) -> "Shortfall":
        losses = self.other_metrics | {self.metric or default: self.overall}
        overall = losses.pop(metric, 0.0)
        others = {name: loss for name, loss in losses.items() if loss}
        return Shortfall(
            overall=overall, per_class=self.per_class, metric=metric, other_metrics=others
        )


class AliasSummary(Record):
    """What all moves so far add up to, so that a reader needs only the last."""

    holders: tuple[int, ...] = ()
    """The versions that have held the alias and were not rolled back, the newest last."""
    pruned: tuple[tuple[int, int], ...] = ()
    """Ranges of versions, both ends included."""


class Move(Record):
    version: int | None
    reason: str
    action: Literal["set", "rollback", "lift", "prune"] = "set"
    by: str = "flow"
    time: str = ""
    held: bool = False
    """Only a person may move the alias on."""
    shortfall: Shortfall = Shortfall()
    pruned: tuple[int, ...] = ()
    summary: AliasSummary | None = None


class LastMove(Record):
    number: int
    move: Move


class Process(Record):
    machine: str
    pid: int


class LockRecord(Process):
    run_id: str


class Heartbeat(Record):
    time: str
    ended: bool


class LeaseRecord(Process):
    time: str
    """Of its last beat."""
    datasets: bool = False
    """It may be reading or writing any dataset or shard."""
    version: str | None = None
    """NAME@NUMBER of a version that it is reading."""
    removes: bool = False
    """It is removing what no other lease holds."""
