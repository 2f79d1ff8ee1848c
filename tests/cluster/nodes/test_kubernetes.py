import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.cluster.nodes.kube import Kube, pods_of
from tests.cluster.nodes.network import NODES, ROOT, Flow
from tests.support import wait_for
from thorflow.cluster import calls
from thorflow.cluster.nodes import volcano
from thorflow.cluster.nodes.roster import check_nodes
from thorflow.errors import InputError
from thorflow.recipes.load import load_settings
from thorflow.workloads.jobs import plan_run

pytestmark = pytest.mark.cpu_only
PODS = {"cluster.nodes.kubernetes.nodes": 2, "cluster.nodes.kubernetes.image": "thorflow"}


@pytest.fixture
def kube(network):
    if not (shutil.which("kube-apiserver") and shutil.which("etcd")):
        pytest.skip("It needs kube-apiserver and etcd.")
    return Kube(network)


@pytest.mark.long
def test_a_job_is_submitted_watched_replaced_and_cancelled(network, kube):
    with kube.controller(kube.run_pod):
        flow = Flow(network, PODS | {"train.epochs": 10_000}, KUBECONFIG=kube.config)
        flow.wait(flow.newest_checkpoint)
        ((first, job),) = kube.jobs().items()
        assert os.environ["AWS_SECRET_ACCESS_KEY"] not in json.dumps(job)
        kube.set_status(
            f"{first}-node-1", {"phase": "Failed", "reason": "Evicted", "message": "No room."}
        )
        flow.wait(lambda: flow.resumed_at() and flow.newest_checkpoint() > flow.resumed_at()[0])
        assert f"The node {first}-node-1 is lost: Evicted: No room." in flow.log()
        assert len(kube.jobs()) == 1 and first not in kube.jobs()

        flow.process.terminate()
        assert flow.process.wait(120) == 1
        assert f"Stopping with a checkpoint of step {flow.newest_checkpoint()}" in flow.log()
        assert not kube.jobs()
        wait_for(lambda: not any(map(network.ranks_on, NODES)), 30)


def test_the_objects_pass_their_schemas_and_faults_are_named(kube, tmp_path, monkeypatch):
    monkeypatch.setattr("kubernetes.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION", kube.config)
    monkeypatch.setattr("kubernetes.config.KUBE_CONFIG_DEFAULT_LOCATION", kube.config)

    def plan(**changes):
        chosen = {"nodes": 32, "image": "thorflow", "store_claim": "store", **changes}
        places = {"store": str(tmp_path / "store"), "cluster.nodes.kubernetes": chosen}
        return plan_run(load_settings("imagenet-thor-256", places, {"cluster.nodes.minimum": 16}))

    check_nodes(plan())
    job = kube.create(volcano.job("large", plan()), dryRun="All")
    (container,) = kube.create(next(pods_of(job)), dryRun="All")["spec"]["containers"]
    assert container["resources"]["limits"] == {"huawei.com/Ascend910": "8"}
    assert (job["spec"]["tasks"][0]["replicas"], job["spec"]["minAvailable"]) == (32, 16)

    with pytest.raises(InputError, match=r"forbidden.*access\.yaml"):
        check_nodes(plan(namespace="default"))
    with pytest.raises(InputError, match=r"spec\.queue"):
        check_nodes(plan(queue="No Queue"))
    with pytest.raises(InputError, match="Pods can't see the store"):
        check_nodes(plan(store_claim=None))

    def lack_the_image(pod, index):
        state = {"waiting": {"reason": "ImagePullBackOff", "message": "No such image."}}
        status = {
            "name": "ascend",
            "image": "thorflow",
            "imageID": "",
            "ready": False,
            "restartCount": 0,
        }
        kube.set_status(pod["metadata"]["name"], {"containerStatuses": [status | {"state": state}]})

    with kube.controller(lack_the_image), pytest.raises(InputError, match="No such image"):
        calls.probe(plan())
    assert not kube.jobs()


def test_prefect_s_worker_makes_a_job_from_the_work_pool(network, kube):
    script = [sys.executable, "-m", "tests.cluster.nodes.prefect_worker"]
    variables = {
        "KUBECONFIG": kube.write_config("thorflow-worker"),
        "PREFECT_HOME": str(network.folder / "prefect"),
        "PREFECT_INTEGRATIONS_KUBERNETES_CLUSTER_UID": "thorflow",
        "PREFECT_INTEGRATIONS_KUBERNETES_OBSERVER_ENABLED": "false",
    }
    ours = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_API", "KUBERNETES_"))}
    subprocess.run(script, cwd=ROOT, env=ours | variables, check=True, timeout=300)
    (job,) = kube.api.get("/apis/batch/v1/namespaces/thorflow/jobs").json()["items"]
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["args"] == ["prefect", "flow-run", "execute"]
    assert (container["image"], pod["serviceAccountName"]) == ("thorflow:ascend", "thorflow")
    assert container["resources"]["requests"] == {"cpu": "8", "memory": "8Gi"}
