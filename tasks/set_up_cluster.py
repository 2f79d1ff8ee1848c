from thorflow.cluster.calls import probe
from thorflow.cluster.plan import ClusterPlan
from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.tasks.stage import log, stage
from thorflow.workloads.jobs import plan_run


@stage
def set_up_cluster(settings: Settings) -> ClusterPlan:
    """Choose the device and ranks, and prove that the ranks can talk."""
    plan = plan_run(settings)
    if not Run.of(settings).has_finished("evaluate"):
        log.info("Checking %d rank(s) on %s.", plan.ranks, plan.device)
        probe(plan)
    return plan
