from thorflow.distributed.cluster import probe
from thorflow.distributed.plan import ClusterPlan, plan_run
from thorflow.records.preparation import Preparation
from thorflow.registry.lineage import find_parent
from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.tasks.stage import log, stage


@stage
def set_up_cluster(settings: Settings, data: Preparation) -> ClusterPlan:
    """Open the run, choose the device and ranks, and prove that the ranks can talk."""
    plan = plan_run(settings)
    run = Run.of(settings)
    run.begin(settings, data.fingerprint, None if run.start() else find_parent(settings))
    run.once("prepare", Preparation, lambda: data)
    if not run.has_finished("evaluate"):
        log.info("Checking %d rank(s) on %s.", plan.ranks, plan.device)
        probe(plan)
    return plan
