from prefect.runtime import flow_run

from thorflow.registry.runs import Run
from thorflow.registry.turns import Turns
from thorflow.settings import Settings
from thorflow.tasks.attempt import current_attempt
from thorflow.tasks.stage import log, stage


@stage
def wait_for_turn(settings: Settings) -> bool:
    """Wait until no other run of this model is going. Returns whether this one has begun before."""
    attempt, run = current_attempt(), Run.of(settings)
    if settings.restart_from not in ("scratch", "prepare"):
        run.check(settings)  # A refusal should not have to wait.
    attempt.turn = attempt.turn or Turns(settings.store, settings.name).take(run.id, attempt.check)
    if settings.restart_from and run.restart(settings.restart_from, str(flow_run.id)):
        log.info("Restarting from %s.", settings.restart_from)
    run.check(settings)
    return run.start() is not None
