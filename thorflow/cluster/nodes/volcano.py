"""The Kubernetes objects of an attempt: a Volcano job with an agent in each pod, and a Secret."""

from typing import Any

from thorflow.cluster.nodes.machine import ADDRESS_VARIABLE
from thorflow.cluster.nodes.remote import agent_command, variables_for_pods
from thorflow.cluster.plan import ClusterPlan
from thorflow.errors import InputError
from thorflow.storage.folder import Folder

Json = dict[str, Any]

GROUP = "batch.volcano.sh"
VERSION = "v1alpha1"
JOB_LABEL = "thorflow/job"
_TASK = "node"
_RESOURCES = {"Ascend": "huawei.com/Ascend910", "GPU": "nvidia.com/gpu", "CPU": "cpu"}
_ASCEND_LABELS = {"ring-controller.atlas": "ascend-910b"}
_DRIVER = "/usr/local/Ascend/driver"


def pod_names(name: str, plan: ClusterPlan) -> list[str]:
    return [f"{name}-{_TASK}-{index}" for index in range(plan.nodes.count)]


def mailbox(name: str, plan: ClusterPlan) -> Folder:
    if plan.store is None:
        raise ValueError("Pods talk through the store, and the plan names none.")
    return Folder(plan.store) / "mail" / name


def job(name: str, plan: ClusterPlan) -> Json:
    chosen = plan.nodes.kubernetes
    least = plan.node_counts[-1]
    labels = (_ASCEND_LABELS if plan.device == "Ascend" else {}) | chosen.labels | {JOB_LABEL: name}
    template = {"metadata": {"labels": labels}, "spec": _pod(name, plan)}
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "Job",
        "metadata": {"name": name, "namespace": chosen.namespace, "labels": labels},
        "spec": {
            "schedulerName": "volcano",
            "queue": chosen.queue,
            "minAvailable": least,
            # For when the flow was killed: the agents then end by themselves.
            "ttlSecondsAfterFinished": 600,
            "tasks": [
                {
                    "name": _TASK,
                    "replicas": chosen.nodes,
                    "minAvailable": least,
                    "template": template,
                }
            ],
        },
    }


def secret(created_job: Json) -> Json:
    """Kubernetes removes it with the job."""
    about = created_job["metadata"]
    owner = {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "Job",
        "name": about["name"],
        "uid": about["uid"],
    }
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": about["name"], "ownerReferences": [owner]},
        "stringData": variables_for_pods(),
    }


def _pod(name: str, plan: ClusterPlan) -> Json:
    chosen = plan.nodes.kubernetes
    mail = mailbox(name, plan)
    volumes: dict[str, Json] = {"/dev/shm": {"name": "shared", "emptyDir": {"medium": "Memory"}}}
    if plan.device == "Ascend":
        volumes[_DRIVER] = {"name": "driver", "hostPath": {"path": _DRIVER}}
    if chosen.store_claim and plan.store:
        claim = {"claimName": chosen.store_claim}
        volumes[plan.store] = {"name": "store", "persistentVolumeClaim": claim}
    elif mail.is_local:
        raise InputError(
            f"Pods can't see the store {plan.store}. Give a URL, such as s3://BUCKET, "
            "or set cluster.nodes.kubernetes.store_claim."
        )
    devices = {chosen.resource or _RESOURCES[plan.device]: str(plan.ranks_each)}
    on_the_host = {
        "cpu": str(chosen.cores * plan.ranks_each),
        "memory": f"{chosen.gigabytes * plan.ranks_each}G",
    }
    # Kubernetes would expand $(NAME) in a user's text.
    command = [part.replace("$", "$$") for part in [*agent_command(plan, "python3"), mail.url]]
    own = {"POD_NAME": "metadata.name", ADDRESS_VARIABLE: "status.podIP"}
    container = {
        "name": "ascend" if plan.device == "Ascend" else "thorflow",  # as Huawei's scheduler asks
        "image": chosen.image,
        "command": [*command, "$(POD_NAME)"],
        "env": [{"name": n, "valueFrom": {"fieldRef": {"fieldPath": f}}} for n, f in own.items()],
        "envFrom": [{"secretRef": {"name": name}}],
        "resources": {"requests": on_the_host | devices, "limits": devices},
        "volumeMounts": [{"name": v["name"], "mountPath": path} for path, v in volumes.items()],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "nodeSelector": chosen.node_selector,
        "containers": [container],
        "volumes": list(volumes.values()),
    }
