"""`thorflow serve` against a real Prefect server, worker, S3 server and browser.

The tests share one server and store, and run in this order.
"""

import re
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.settings import PREFECT_API_URL, temporary_settings

from tests.support import is_alive, ranks_of
from thorflow.deployments import automations
from thorflow.deployments.stragglers import resume_stragglers
from thorflow.registry.turns import Turns
from thorflow.registry.versions import Registry
from thorflow.storage.folder import Folder

NOTIFY = "custom-webhook/inbox"


@pytest.fixture(autouse=True)
def client_of_that_server(served):
    with temporary_settings({PREFECT_API_URL: f"{served.ui}/api"}):
        yield


def schedule(served, times):
    start = f"{datetime.now(UTC) + timedelta(seconds=15):%Y%m%dT%H%M%SZ}"
    rule = {"rrule": f"DTSTART:{start}\nRRULE:FREQ=SECONDLY;COUNT={times}"}
    path = f"/deployments/{served.deployment('train/nightly')}/schedules"
    served.api("POST", path, [{"schedule": rule, "active": True}])


def count_in_log(served, pattern):
    return len(re.findall(pattern, served.log()))


def test_a_wrong_value_starts_no_run(served):
    refused = served.prefect("deployment", "run", "train/on-demand", "-p", "epochs=-1")
    assert refused.returncode != 0
    assert "epochs" in refused.stdout + refused.stderr
    assert served.runs("train/on-demand") == []


def test_a_deployment_run_publishes_a_model_with_its_report(served):
    overrides = 'overrides={"checkpoint.keep": 1}'
    watched = served.prefect("deployment", "run", "train/on-demand", "-p", overrides, "--watch")
    assert watched.returncode == 0, served.log()
    version = Registry(served.store, "colours").resolve("champion")
    checkpoint = version.meta["settings"]["checkpoint"]
    assert (checkpoint["every_steps"], checkpoint["keep"]) == (20, 1)
    assert b"Worst classes" in version.bundle.folder.read("report.html")
    shown = {artifact["description"] for artifact in served.api("POST", "/artifacts/filter", {})}
    assert {"Training", "Training loss", "Images a second", "Report"} <= shown


def test_of_two_late_runs_the_newer_executes_and_finds_nothing_changed(served):
    def due():
        runs, now = served.runs("train/nightly"), datetime.now(UTC)
        return [run for run in runs if datetime.fromisoformat(run["expected_start_time"]) < now]

    def ended():
        names = [run["state_name"] for run in due() if run["end_time"]]
        return len(names) == 2 and names

    served.api("PATCH", "/work_pools/thorflow", {"is_paused": True})
    try:
        schedule(served, times=2)
        served.wait(lambda: len(due()) == 2)
    finally:
        served.api("PATCH", "/work_pools/thorflow", {"is_paused": False})
    assert served.wait(ended) == ["Superseded", "Unchanged"]
    assert Registry(served.store, "colours").numbers() == [1]


def test_a_worse_candidate_leaves_the_champion_and_is_reported(served, inbox):
    CustomWebhookNotificationBlock(
        name="inbox",
        url=f"http://127.0.0.1:{inbox.server_port}",
        json_data={"text": "{{subject}} {{body}}"},
    ).save("inbox")
    before = {each["id"] for each in served.api("POST", "/automations/filter")}
    automations.install(NOTIFY)
    assert before < {each["id"] for each in served.api("POST", "/automations/filter")}
    run = served.run("train/on-demand", epochs=0.2, overrides={"optimizer.rate.peak": 1e-9})
    served.wait_until(run, "Completed")
    registry = Registry(served.store, "colours")
    assert (registry.latest.version(), registry.champion.version()) == (2, 1)
    (message,) = served.wait(lambda: inbox.messages)
    assert re.match("Thorflow: colours@2 did not become champion .* of colours@1", message)


def test_a_run_from_the_form_that_fails_resumes_at_retry(served, page, inbox):
    page.goto(f"/v2/deployments/deployment/{served.deployment('train/on-demand')}/run")
    page.get_by_role("tab", name="float").first.click()
    page.get_by_role("spinbutton").fill("5000")
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    assert created.value.ok, created.value.text()
    run = created.value.json()["id"]
    page.goto("about:blank")
    checkpoints = Folder(f"{served.store}/runs/colours/{run}/checkpoints")
    served.wait(lambda: len(checkpoints.children()) > 1)

    # As if another worker had taken its turn, and had ended since.
    turns = Turns(served.store, "colours")
    taken = max(turns.entries.numbers())
    turns.entries.create(taken + 1, turns.entries.read(taken))
    served.wait_until(run, "Failed")
    served.wait(
        lambda: any("failed" in text and "took the turn" in text for text in inbox.messages)
    )

    page.goto(f"/v2/runs/flow-run/{run}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Retry").click()
    page.get_by_role("button", name="Retry").click()
    served.wait_until(run, "AwaitingRetry")
    page.goto("about:blank")
    served.wait(lambda: "Continuing from the checkpoint" in served.log())
    assert "This run has prepared its data already" in served.log()
    served.api("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
    served.wait_until(run, "Cancelled")


def test_a_run_outlives_its_process_and_its_server_and_then_is_cancelled(served):
    def next_checkpoint():
        before = checkpoints.children()[-1:]
        served.wait(lambda: checkpoints.children()[-1:] > before)
        (rank,) = ranks_of(psutil.Process(served.process.pid))
        return rank

    def resumed(times):
        served.wait(lambda: count_in_log(served, "Continuing from") == times)

    resumes = count_in_log(served, "Continuing from")
    run = served.run("train/on-demand", epochs=5000)
    checkpoints = Folder(f"{served.store}/runs/colours/{run}/checkpoints")
    next_checkpoint()
    rank = next_checkpoint()
    rank.parent().kill()
    served.wait(lambda: not is_alive(rank))
    resumed(resumes + 1)

    next_checkpoint()
    served.stop()
    served.start()
    resumed(resumes + 2)

    rank = next_checkpoint()
    stops = count_in_log(served, "Stopping with a checkpoint")
    served.api("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
    served.wait_until(run, "Cancelled")
    served.wait(lambda: not is_alive(rank))
    assert count_in_log(served, "Stopping with a checkpoint") == stops + 1


def test_the_evaluation_deployment_shows_its_scores(served):
    run = served.run(
        "evaluate/on-demand", model="colours@champion", data_source=f"{served.store}/images"
    )
    served.wait_until(run, "Completed")
    query = {"artifacts": {"flow_run_id": {"any_": [run]}, "type": {"any_": ["markdown"]}}}
    shown = {a["description"]: a["data"] for a in served.api("POST", "/artifacts/filter", query)}
    assert shown.keys() == {"Dataset", "Report"}
    assert "of 12 validation images" in shown["Report"]


def test_a_silent_run_that_no_automation_saw_is_resumed_too(served, monkeypatch):
    served.api("PATCH", "/work_pools/thorflow", {"is_paused": True})
    run = served.run("train/on-demand")
    served.api("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "RUNNING"}})
    resume_stragglers()
    assert served.api("GET", f"/flow_runs/{run}")["state_name"] == "Running"
    for limit in ("SILENT_WHILE_RUNNING", "PAUSE_BEFORE_RESUMING"):
        monkeypatch.setattr(automations, limit, timedelta(0))
    for state in ("Crashed", "Resuming"):
        resume_stragglers()
        assert served.api("GET", f"/flow_runs/{run}")["state_name"] == state


def test_silence_is_noticed_and_endless_crashing_is_not_resumed(served, inbox, monkeypatch):
    monkeypatch.setattr(automations, "SILENT_WHILE_RUNNING", timedelta(seconds=10))
    monkeypatch.setattr(automations, "MOST_CRASHES_A_DAY", 2)
    automations.install(NOTIFY, notify_after_hours=0.005)
    served.api("PATCH", "/work_pools/thorflow", {"is_paused": True})
    run = served.run("train/on-demand")
    for outcome in ("Resuming", "Failed"):
        served.api("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "RUNNING"}})
        served.wait_until(run, outcome)
    for expected in ("It crashed 2 times in a day", "no nightly run"):
        served.wait(lambda text=expected: text in " ".join(inbox.messages))
