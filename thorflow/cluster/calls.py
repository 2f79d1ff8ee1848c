"""Calls a function on a cluster's ranks, from the flow's process."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from thorflow.cluster.launch import Ranks
from thorflow.cluster.out_of_memory import advising
from thorflow.cluster.plan import ClusterPlan
from thorflow.errors import RankError

_kept: ContextVar[Callable[[ClusterPlan], Ranks] | None] = ContextVar("kept", default=None)
_early: ContextVar[tuple[ClusterPlan, Ranks] | None] = ContextVar("early", default=None)


@contextlib.contextmanager
def started_early(plan: ClusterPlan) -> Iterator[None]:
    """Starts ranks now, for a `keep_ranks` inside that has jobs with this plan."""
    with contextlib.closing(Ranks(plan)) as ranks:
        ranks.start_early()
        token = _early.set((plan, ranks))
        try:
            yield
        finally:
            _early.reset(token)


@contextlib.contextmanager
def keep_ranks(check: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Let the jobs inside share their ranks, which take ten seconds to start and connect.

    `check` is called while they work, and stops them by raising.
    """
    kept: dict[str, Ranks] = {}

    def ranks_for(plan: ClusterPlan) -> Ranks:
        early = _early.get()
        ranks = early[1] if early and early[0] == plan else Ranks(plan)
        ranks.check = check
        return kept.setdefault(plan.model_dump_json(), ranks)

    token = _kept.set(ranks_for)
    try:
        yield
    finally:
        _kept.reset(token)
        for ranks in kept.values():
            ranks.close()


def probe(plan: ClusterPlan) -> int:
    """Prove with an all-reduce that the ranks start and can talk. Returns their number."""
    with advising("Free some memory, or start fewer ranks on a machine (cluster.ranks)."):
        answers = call(plan, "thorflow.parallel.probe:probe", {"store": plan.store})
    expected = sum(range(1, len(answers) + 1))
    if answers != [{"rank": rank, "sum": expected} for rank in range(len(answers))]:
        raise RankError(f"An all-reduce should have given {expected} on each rank: {answers}.")
    return len(answers)


def call(
    plan: ClusterPlan, function: str, job: Any, report: Callable[[Any], None] | None = None
) -> list[Any]:
    """By name, because importing it would load MindSpore here."""
    if (kept := _kept.get()) is not None:
        return kept(plan).call(function, job, report)
    with contextlib.closing(Ranks(plan)) as ranks:
        return ranks.call(function, job, report)
