from functools import partial

from prefect.runtime import flow_run

from thorflow.registry.locks import Lock, Locks
from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.tasks.attempt import Attempt, current_attempt
from thorflow.tasks.referee import through_prefect
from thorflow.tasks.stage import log, stage


@stage
def acquire_lock(settings: Settings) -> bool:
    """Wait until no other run of this model is going. Returns whether this one has begun before."""
    attempt = current_attempt()
    run = Run.of(settings)
    if settings.restart_from not in ("scratch", "prepare"):
        run.check(settings)  # A refusal should not have to wait.
    attempt.lock = attempt.lock or _acquire(settings, run.id, attempt)
    if settings.restart_from and run.restart(settings.restart_from, str(flow_run.id)):
        log.info("Restarting from %s.", settings.restart_from)
    run.check(settings)
    return run.start() is not None


def _acquire(settings: Settings, run_id: str, attempt: Attempt) -> Lock:
    locks = Locks(settings.store, settings.name)
    if locks.folder.is_exclusive:
        return locks.take(run_id, attempt.check)
    log.info(
        "%s has no exclusive create, so it is in single-writer mode: runs take their lock through "
        "Prefect, and must all use one Prefect server.",
        settings.store,
    )
    return locks.take(run_id, attempt.check, partial(through_prefect, locks.folder.url))
