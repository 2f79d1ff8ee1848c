"""Has prefect-kubernetes' own worker submit one flow run, on a Prefect server of its own."""

import asyncio
import json
from pathlib import Path

from thorflow.cli.server import prefect_api


async def submit_one():
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect_kubernetes.worker import KubernetesWorker

    template = json.loads(Path("infra/kubernetes/work-pool.json").read_text())
    async with get_client() as client:
        pool = WorkPoolCreate(name="thorflow", type="kubernetes", base_job_template=template)
        await client.create_work_pool(pool)
        flow = await client.create_flow_from_name("train")
        deployment = await client.create_deployment(flow, "on-demand", work_pool_name="thorflow")
        await client.create_flow_run_from_deployment(deployment)
    await KubernetesWorker("thorflow").start(run_once=True)


if __name__ == "__main__":
    with prefect_api(verbose=True) as wait:
        wait()
        asyncio.run(submit_one())
