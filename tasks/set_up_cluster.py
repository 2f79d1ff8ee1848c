from thorflow.distributed.cluster import probe
from thorflow.distributed.plan import ClusterPlan, plan_run
from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.tasks.stage import log, stage


@stage
def set_up_cluster(settings: Settings) -> ClusterPlan:
    """Choose the device and ranks, and prove that the ranks can talk."""
    plan = plan_run(settings)
    if not Run.of(settings).has_finished("evaluate"):
        log.info("Checking %d rank(s) on %s.", plan.ranks, plan.device)
        probe(plan)
    return plan
