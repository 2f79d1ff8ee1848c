"""A real Kubernetes API server, and a stand-in for Volcano's controller and the kubelets."""

import base64
import contextlib
import json
import os
import re
import subprocess
import sys
import threading

import httpx
import yaml

from tests.cluster.nodes.network import NODES, ROOT
from tests.support import wait_for

SPACE = "/api/v1/namespaces/thorflow"
JOBS = "/apis/batch.volcano.sh/v1alpha1/namespaces/thorflow/jobs"
_TEXT, _COUNT = {"type": "string"}, {"type": "integer", "minimum": 0}
_ANY = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _object(**properties):
    return {"type": "object", "properties": properties}


# The fields of Volcano's job that Thorflow uses. Pods are checked by the server's own schema.
_TASK = _object(name=_TEXT, replicas=_COUNT, minAvailable=_COUNT, template=_ANY)
_SPEC = _object(
    schedulerName=_TEXT,
    queue=_TEXT | {"pattern": "^[a-z0-9][-a-z0-9.]*$"},
    minAvailable=_COUNT,
    ttlSecondsAfterFinished=_COUNT,
    tasks={"type": "array", "items": _TASK},
)
_SCHEMA = {"openAPIV3Schema": _object(spec=_SPEC, status=_ANY)}
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "jobs.batch.volcano.sh"},
    "spec": {
        "group": "batch.volcano.sh",
        "names": {"kind": "Job", "plural": "jobs"},
        "scope": "Namespaced",
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": _SCHEMA}],
    },
}


class Kube:
    def __init__(self, network):
        self._network, folder = network, network.folder
        subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True)
        (folder / "tokens").write_text("admin,admin,1,system:masters\n")
        network.start("etcd", ["etcd", f"--data-dir={folder}/etcd"])
        options = {
            "etcd-servers": "http://127.0.0.1:2379",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "cert-dir": folder / "certificates",
            "token-auth-file": folder / "tokens",
            "authorization-mode": "RBAC",
            "disable-admission-plugins": "ServiceAccount",
            "service-account-issuer": "tests",
            "service-account-key-file": folder / "key",
            "service-account-signing-key-file": folder / "key",
        }
        network.start("kube", ["kube-apiserver", *(f"--{k}={v}" for k, v in options.items())])
        headers = {"Authorization": "Bearer admin"}
        client = httpx.Client(
            base_url="https://127.0.0.1:6443",
            headers=headers,
            verify=False,
            trust_env=False,
            timeout=60,
        )
        self.api = network.cleanup.enter_context(client)
        wait_for(lambda: self._answers("/readyz"), pause=0.5)
        self.create(DEFINITION)
        for file in sorted(ROOT.glob("infra/kubernetes/*.yaml")):
            for content in yaml.safe_load_all(file.read_text()):
                self.create(content)
        wait_for(lambda: self._answers(JOBS))
        self.config = self.write_config("thorflow")

    def create(self, content, **parameters):
        version, space = content["apiVersion"], content["metadata"].get("namespace")
        path = "/api/v1" if version == "v1" else f"/apis/{version}"
        path += f"{f'/namespaces/{space}' if space else ''}/{content['kind'].lower()}s"
        answer = self.api.post(
            path, json=content, params={"fieldValidation": "Strict", **parameters}
        )
        assert answer.is_success, answer.text
        return answer.json()

    def jobs(self):
        return {job["metadata"]["name"]: job for job in self.api.get(JOBS).json()["items"]}

    def set_status(self, pod, status):
        headers = {"Content-Type": "application/merge-patch+json"}
        answer = self.api.patch(
            f"{SPACE}/pods/{pod}/status", json={"status": status}, headers=headers
        )
        assert answer.is_success, answer.text

    @contextlib.contextmanager
    def controller(self, start_pod):
        """`start_pod` gets a pod and its index, and may return a process to end with the job."""
        ended, running = threading.Event(), {}

        def control():
            while not ended.wait(0.5):
                jobs = self.jobs()
                for name in jobs.keys() - running.keys():
                    if self._answers(f"{SPACE}/secrets/{name}"):
                        pods = map(self.create, pods_of(jobs[name]))
                        running[name] = [start_pod(pod, index) for index, pod in enumerate(pods)]
                for name in running.keys() - jobs.keys():
                    for process in filter(None, running.pop(name)):
                        process.terminate()

        (thread := threading.Thread(target=control)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def run_pod(self, pod, index):
        """Its container's command, with its variables, in a node's network."""
        name, node, (container,) = pod["metadata"]["name"], NODES[index], pod["spec"]["containers"]
        secret = self.api.get(f"{SPACE}/secrets/{container['envFrom'][0]['secretRef']['name']}")
        env = {
            key: base64.b64decode(value).decode() for key, value in secret.json()["data"].items()
        }
        fields = {"metadata.name": name, "status.podIP": node}
        env |= {
            v["name"]: fields[v["valueFrom"]["fieldRef"]["fieldPath"]] for v in container["env"]
        }
        command = [
            re.sub(r"\$\$|\$\((\w+)\)", lambda m: env[m[1]] if m[1] else "$", part)
            for part in container["command"]
        ]
        env |= self._network.variables(node)
        env["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        return self._network.start(name, self._network.on(node, command), env=env)

    def _answers(self, path):
        with contextlib.suppress(httpx.TransportError):
            return self.api.get(path).is_success

    def write_config(self, account):
        """With the rights that infra/kubernetes gives that account, and no more."""
        token = self.api.post(f"{SPACE}/serviceaccounts/{account}/token", json={}).json()["status"][
            "token"
        ]
        authority = str(self._network.folder / "certificates/apiserver.crt")
        cluster = {"server": str(self.api.base_url), "certificate-authority": authority}
        config = {
            "clusters": [{"name": "one", "cluster": cluster}],
            "users": [{"name": "one", "user": {"token": token}}],
            "contexts": [{"name": "one", "context": {"cluster": "one", "user": "one"}}],
            "current-context": "one",
        }
        (file := self._network.folder / f"{account}.kubeconfig").write_text(json.dumps(config))
        return str(file)


def pods_of(job):
    (task,), about = job["spec"]["tasks"], job["metadata"]
    for index in range(task["replicas"]):
        own = {"name": f"{about['name']}-{task['name']}-{index}", "namespace": about["namespace"]}
        metadata = task["template"]["metadata"] | own
        yield {"apiVersion": "v1", "kind": "Pod", **task["template"], "metadata": metadata}
