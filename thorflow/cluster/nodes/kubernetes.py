"""Submits a Volcano job, watches its pods and removes it, through Kubernetes' own client."""

import contextlib
import json
import logging
import threading
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from thorflow.cluster.nodes import volcano
from thorflow.cluster.nodes.links import Link, StoreLink
from thorflow.cluster.plan import ClusterPlan
from thorflow.errors import InputError, RankError

_WATCH_SECONDS = 2
_REQUEST = {"_request_timeout": 15}
_HINTS = {
    401: "Check the flow's Kubernetes credentials.",
    403: "The flow needs the role in infra/kubernetes/access.yaml.",
    404: "Is Volcano installed, and does cluster.nodes.kubernetes.namespace exist?",
    400: "Check cluster.nodes.kubernetes.",
    422: "Check cluster.nodes.kubernetes.",
}
_NO_IMAGE = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")

log = logging.getLogger(__name__)


class _Api:
    def __init__(self, plan: ClusterPlan) -> None:
        try:
            from kubernetes import client, config
        except ImportError as error:
            raise InputError(
                'cluster.nodes.kubernetes needs: pip install "thorflow[kubernetes]"'
            ) from error
        configuration = client.Configuration()
        try:
            config.load_config(client_configuration=configuration)
        except config.ConfigException as error:
            raise InputError(f"Can't find a Kubernetes cluster. Set KUBECONFIG. {error}") from error
        connection = client.ApiClient(configuration)
        self.core = client.CoreV1Api(connection)
        self.custom = client.CustomObjectsApi(connection)
        self.namespace = plan.nodes.kubernetes.namespace
        self.jobs = (volcano.GROUP, volcano.VERSION, self.namespace, "jobs")

    def submit(self, job: volcano.Json, **options: str) -> volcano.Json:
        with _explained("the job"):
            return self.custom.create_namespaced_custom_object(
                *self.jobs, job, field_validation="Strict", **options, **_REQUEST
            )


def check(plan: ClusterPlan) -> None:
    """Whether the cluster would take the job."""
    _Api(plan).submit(volcano.job("thorflow-check", plan), dry_run="All")


@contextlib.contextmanager
def pods(plan: ClusterPlan) -> Iterator[dict[str, Link]]:
    api = _Api(plan)
    name = f"thorflow-{uuid.uuid4().hex[:12]}"
    mail = volcano.mailbox(name, plan)
    job = volcano.job(name, plan)
    ended = threading.Event()
    links = {pod: StoreLink(mail / pod, is_agent=False) for pod in volcano.pod_names(name, plan)}
    try:
        created = api.submit(job)
        with _explained("the job's Secret"):
            api.core.create_namespaced_secret(api.namespace, volcano.secret(created), **_REQUEST)
        log.info("Waiting for the pods of the Volcano job %s/%s.", api.namespace, name)
        threading.Thread(target=_watch, args=(api, name, links, ended), daemon=True).start()
        yield dict(links)
    finally:
        ended.set()
        for link in links.values():
            link.close()
        # If this fails, the agents end at the silence, and the job with them.
        with contextlib.suppress(Exception):
            api.custom.delete_namespaced_custom_object(
                *api.jobs, name, propagation_policy="Background", **_REQUEST
            )
        for link in links.values():
            link.wait_closed()
        with contextlib.suppress(Exception):
            mail.remove()


def _watch(api: _Api, name: str, links: Mapping[str, Link], ended: threading.Event) -> None:
    """Only to give a cause, and soon. Without the API server, silence tells of a lost node."""
    seen: set[str] = set()
    while not ended.wait(_WATCH_SECONDS):
        with contextlib.suppress(Exception):
            own = {"label_selector": f"{volcano.JOB_LABEL}={name}", **_REQUEST}
            jobs = api.custom.list_namespaced_custom_object(*api.jobs, **own)["items"]
            found = {
                p.metadata.name: p for p in api.core.list_namespaced_pod(api.namespace, **own).items
            }
            seen.update(found)
            for pod, link in links.items():
                fault = _job_fault(jobs)
                if pod in found:
                    fault = _pod_fault(found[pod]) or fault
                elif pod in seen:
                    fault = fault or "the pod was deleted."
                if fault and not link.fault:
                    link.fault_lasts = fault.startswith(_NO_IMAGE)
                    link.fault = fault


def _job_fault(jobs: list[volcano.Json]) -> str | None:
    if not jobs:
        return "the job was deleted."
    state = jobs[0].get("status", {}).get("state", {})
    if state.get("phase") in ("Aborted", "Terminated", "Failed"):
        return f"the job is {state['phase']}. {state.get('message', '')}".strip()
    return None


def _pod_fault(pod: Any) -> str | None:
    for status in pod.status.container_statuses or ():
        waiting = status.state.waiting
        over = status.state.terminated
        if waiting and waiting.reason in _NO_IMAGE:
            return f"{waiting.reason}: {waiting.message}"
        if over:
            said = over.message or ""
            return f"it ended with status {over.exit_code} ({over.reason}). {said}".strip()
    if pod.status.phase == "Failed":
        return f"{pod.status.reason}: {pod.status.message}"
    return None


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    from kubernetes.client import ApiException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except HTTPError as error:
        raise RankError(f"Can't reach Kubernetes: {error}") from error
    except ApiException as error:
        said = error.reason
        with contextlib.suppress(TypeError, ValueError, KeyError):
            said = json.loads(error.body)["message"]
        kind = InputError if error.status in _HINTS else RankError
        raise kind(f"Kubernetes refused {what}: {said}. {_HINTS.get(error.status, '')}") from error
