import contextlib
import http.server
import json
import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import psutil
import pytest
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.settings import PREFECT_API_URL, temporary_settings

from tests.browser import browser_page
from tests.s3 import new_bucket
from tests.support import is_alive, tiny_recipe, wait_for, write_colours
from thorflow.cluster.plan import free_port
from thorflow.deployments import automations
from thorflow.tasks.summary import STATE_NAMES

BIN = Path(sys.executable).parent


class Served:
    """`thorflow serve`, with its data and store on S3."""

    def __init__(self, folder):
        self.folder, self.store, self.port = folder, new_bucket(), free_port()
        self.ui = f"http://127.0.0.1:{self.port}"
        self.environment = os.environ | {
            "PREFECT_HOME": str(folder / "prefect"),
            "PREFECT_WORKER_QUERY_SECONDS": "1",
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
        }
        # As plain as the UI, which does not repeat a request.
        self.client = httpx.Client(
            base_url=f"{self.ui}/api", trust_env=False, timeout=90, headers={"Connection": "close"}
        )
        write_colours(f"{self.store}/images", side=8, train=15, val=12)
        self.recipe = tiny_recipe() + f"data.source: {self.store}/images"

    def start(self, *options, recipe=None):
        self.is_changed = bool(options or recipe)
        (self.folder / "recipe.yaml").write_text(recipe or self.recipe)
        command = [BIN / "thorflow", "serve", f"--port={self.port}", "--recipe=recipe.yaml"]
        command += [f"--set=store={self.store}", "--cron=0 0 29 2 *", *options]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE, stderr=log
            )
        assert self.process.stdout.readline().decode() == f"Prefect's UI: {self.ui}\n", self.log()

    def stop(self):
        family = self.family()
        self.process.terminate()
        assert self.process.communicate(timeout=90)[0] == b"Stopped.\n"
        assert not any(map(is_alive, family))

    def reset(self):
        """Undoes what an earlier test may have left, but for the models that it published."""
        if self.is_changed:
            self.stop()
            self.start()
        for run in self.runs("train/on-demand"):
            if run["state_type"] not in ("COMPLETED", "FAILED", "CANCELLED"):
                state = "CANCELLING" if run["infrastructure_pid"] else "CANCELLED"
                cancel = {"state": {"type": state}, "force": True}
                self.api("POST", f"/flow_runs/{run['id']}/set_state", cancel)
        self.api("PATCH", "/work_pools/thorflow", {"is_paused": False})
        automations.install()

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def log(self):
        return (self.folder / "log").read_text()

    def prefect(self, *arguments):
        environment = self.environment | {"PREFECT_API_URL": f"{self.ui}/api"}
        command = [BIN / "prefect", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)

    def api(self, method, path, body=None):
        response = self.client.request(method, path, json=body).raise_for_status()
        return response.json() if response.content else None

    def deployment(self, name):
        return self.api("GET", f"/deployments/name/{name}")["id"]

    def run(self, deployment, **parameters):
        path = f"/deployments/{self.deployment(deployment)}/create_flow_run"
        return self.api("POST", path, {"parameters": parameters})["id"]

    def runs(self, deployment):
        query = {"deployments": {"id": {"any_": [self.deployment(deployment)]}}}
        return self.api("POST", "/flow_runs/filter", query | {"sort": "EXPECTED_START_TIME_ASC"})

    def artifacts(self, run, kind):
        query = {"artifacts": {"flow_run_id": {"any_": [run]}, "type": {"any_": [kind]}}}
        found = self.api("POST", "/artifacts/filter", query)
        return sorted((artifact["description"], artifact["data"]) for artifact in found)

    @contextlib.contextmanager
    def pool_paused(self):
        self.api("PATCH", "/work_pools/thorflow", {"is_paused": True})
        try:
            yield
        finally:
            self.api("PATCH", "/work_pools/thorflow", {"is_paused": False})

    def wait_until(self, run, state, times=1):
        def states():
            return [
                each["name"] for each in self.api("GET", f"/flow_run_states/?flow_run_id={run}")
            ]

        names = {state, *STATE_NAMES.values()} if state == "Completed" else {state}
        self.wait(lambda: sum(name in names for name in states()) >= times)

    def model_page(self):
        keyed = {"artifacts": {"key": {"like_": "model-colours-%"}}}
        return self.api("POST", "/artifacts/filter", keyed)

    def errors(self, run):
        query = {"flow_run_id": {"any_": [run]}, "level": {"ge_": logging.ERROR}}
        return [each["message"] for each in self.api("POST", "/logs/filter", {"logs": query})]

    def wait(self, condition):
        try:
            return wait_for(condition, 150, pause=0.5)
        except AssertionError:
            pytest.fail(self.log()[-6000:])


@pytest.fixture(scope="module")
def served(tmp_path_factory, s3_port):
    served = Served(tmp_path_factory.mktemp("served"))
    try:
        served.start()
        yield served
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in served.family():
                process.kill()
        served.process.kill()


@pytest.fixture
def inbox(webhook):
    webhook.messages.clear()
    return webhook


@pytest.fixture(scope="module")
def webhook(served):
    """A webhook, saved as the block `inbox`, and the subjects and bodies that it has received."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            length = int(self.headers["Content-Length"])
            server.messages.append(json.loads(self.rfile.read(length))["text"])
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        block = CustomWebhookNotificationBlock(
            name="inbox",
            url=f"http://127.0.0.1:{server.server_port}",
            json_data={"text": "{{subject}} {{body}}"},
        )
        with temporary_settings({PREFECT_API_URL: f"{served.ui}/api"}):
            block.save("inbox")
        yield server
        server.shutdown()


@pytest.fixture
def page(served):
    with browser_page(base_url=served.ui) as page:
        page.route(lambda url: not url.startswith(served.ui), lambda route: route.abort())
        yield page
