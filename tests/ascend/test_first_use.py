"""What a node, an image and Prefect's server get from us."""

import json
import re
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from prefect import get_client
from prefect.events.schemas.automations import AutomationCore

from thorflow.cluster.node import Place, environment
from thorflow.cluster.nodes import machine, volcano
from thorflow.cluster.nodes.remote import passed_variables, variables_for_pods
from thorflow.deployments import automations
from thorflow.doctor.setup import check_machine
from thorflow.doctor.training import describe_limit
from thorflow.recipes.load import load_settings
from thorflow.workloads.jobs import plan_run

ROOT = Path(__file__).parents[2]


def pods_plan():
    pods = {"store": "memory://store", "cluster.nodes.kubernetes": {"nodes": 32, "image": "x"}}
    return plan_run(load_settings("imagenet-thor-256", pods))


def test_each_node_gives_hccl_its_own_address_and_overflow_shows(monkeypatch):
    monkeypatch.setenv("MS_ASCEND_CHECK_OVERFLOW_MODE", "SATURATION_MODE")
    place = Place(index=1, address="192.0.2.2", master="192.0.2.1", port=1)
    variables = environment(pods_plan(), place, {})
    assert variables["HCCL_IF_IP"] == "192.0.2.2"
    assert variables["MS_ASCEND_CHECK_OVERFLOW_MODE"] == "INFNAN_MODE"
    assert "HCCL_IF_IP" not in environment(pods_plan(), place, {"HCCL_SOCKET_IFNAME": "eth1"})


def test_what_holds_only_here_is_not_passed_on(monkeypatch):
    local = {"AWS_PROFILE", "AWS_CA_BUNDLE", "AWS_CONFIG_FILE", "GOOGLE_APPLICATION_CREDENTIALS"}
    for name in (*local, "HCCL_IF_IP", "HCCL_BUFFSIZE"):
        monkeypatch.setenv(name, "1")
    assert "HCCL_IF_IP" not in passed_variables()
    assert passed_variables().keys() - variables_for_pods().keys() == local
    assert {"HCCL_BUFFSIZE", "AWS_ACCESS_KEY_ID"} <= variables_for_pods().keys()


def test_a_pod_requests_cores_and_memory():
    (task,) = volcano.job("job", pods_plan())["spec"]["tasks"]
    requests = task["template"]["spec"]["containers"][0]["resources"]["requests"]
    assert requests == {"huawei.com/Ascend910": "8", "cpu": "48", "memory": "64G"}


def test_cann_s_packages_are_installed_and_doctor_names_a_missing_one(monkeypatch):
    assert machine.this_machine().missing_for_cann == ()
    monkeypatch.setattr(machine, "CANN_IMPORTS", ("sympy", "no_such_package"))
    found = {finding.name: finding for finding in check_machine(machine.this_machine(), True)}
    assert found["CANN's packages"].detail == "no_such_package can't be imported"


@pytest.mark.parametrize(
    ("given", "runs"),
    [("run demo", "thorflow run demo"), ("prefect flow-run execute", "prefect flow-run execute")],
)
def test_the_cpu_image_takes_our_commands_and_a_work_pool_s(tmp_path, given, runs):
    for program in ("thorflow", "prefect"):
        (tmp_path / program).write_text(f'#!/bin/sh\necho {program} "$@"\n')
        (tmp_path / program).chmod(0o755)
    entry = json.loads(re.search(r"ENTRYPOINT (.*)", (ROOT / "infra/Dockerfile").read_text())[1])
    path = {"PATH": f"{tmp_path}:/bin"}
    assert subprocess.check_output([*entry, *given.split()], env=path, text=True) == f"{runs}\n"


def test_automations_past_the_first_page_are_found(prefect_server):
    other = {"trigger": {"type": "event", "expect": ["never"]}, "actions": [], "enabled": False}
    with get_client(sync_client=True) as client:
        for number in range(200):
            client.create_automation(AutomationCore(name=f"A {number}", **other))
        for _ in range(2):
            automations.install()
        present = automations._all_automations(client)
        for automation in present:
            if automation.name.startswith("A "):
                client.delete_automation(automation.id)
    names = [each.name for each in present if each.name.startswith("Thorflow")]
    assert len(names) == len(set(names)) == 5


def test_a_pending_run_has_time_to_pull_a_large_image(prefect_server):
    automations.install()
    with get_client(sync_client=True) as client:
        triggers = [each.trigger for each in automations._all_automations(client)]
    (trigger,) = [each for each in triggers if "prefect.flow-run.Pending" in each.after]
    assert trigger.within >= timedelta(minutes=30)


@pytest.mark.parametrize(
    ("host", "decoding", "limit"), [(9, 30, "Input"), (19, 5, "The host"), (9, 5, "The device")]
)
def test_doctor_says_what_limits_a_step(host, decoding, limit):
    assert f"{limit} limits it" in describe_limit(0.02, host / 1000, decoding / 1000)
