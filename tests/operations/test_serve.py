"""`thorflow serve` against a real Prefect server, worker, S3 server and browser.

The tests share one server and store, and may run in any order.
"""

import contextlib
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from playwright.sync_api import expect
from prefect.settings import PREFECT_API_URL, temporary_settings

from tests.support import is_alive, ranks_of
from thorflow.deployments import automations
from thorflow.deployments.stragglers import resume_stragglers
from thorflow.registry import promotion
from thorflow.registry.locks import Locks
from thorflow.registry.versions import Registry
from thorflow.storage.folder import Folder

NOTIFY = "custom-webhook/inbox"


@pytest.fixture(autouse=True)
def client_of_that_server(served):
    with temporary_settings({PREFECT_API_URL: f"{served.ui}/api"}):
        served.reset()
        yield


@pytest.fixture(scope="module")
def champion(served):
    with temporary_settings({PREFECT_API_URL: f"{served.ui}/api"}):
        served.reset()
    overrides = 'overrides={"checkpoint.keep": 1}'
    watched = served.prefect("deployment", "run", "train/on-demand", "-p", overrides, "--watch")
    assert watched.returncode == 0, served.log()
    return Registry(served.store, "colours").resolve("champion")


def schedule(served, times):
    start = f"{datetime.now(UTC) + timedelta(seconds=15):%Y%m%dT%H%M%SZ}"
    rule = {"rrule": f"DTSTART:{start}\nRRULE:FREQ=SECONDLY;COUNT={times}"}
    path = f"/deployments/{served.deployment('train/nightly')}/schedules"
    served.api("POST", path, [{"schedule": rule, "active": True}])


def run_ids(served):
    return {run["id"] for run in served.runs("train/on-demand")}


def count_in_log(served, pattern):
    return len(re.findall(pattern, served.log()))


def open_form(served, page, deployment):
    page.goto(f"/v2/deployments/deployment/{served.deployment(deployment)}/run")


def field(page, title):
    """The part of the form that holds this label, its description and its box."""
    label = page.locator("label", has_text=re.compile(rf"^{title}( \(Optional\))?$"))
    return label.locator("xpath=ancestor::div[fieldset][1]")


def type_into(page, values):
    for title, text in values.items():
        field(page, title).locator("textarea, input, [contenteditable=true]").click()
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.insert_text(text)


def choose(page, values):
    for title, choice in values.items():
        opener = field(page, title).get_by_label("Select")
        opener.click()
        page.get_by_role("option", name=choice, exact=True).click()
        # A list that has faded out hands the focus back, which would close the next list.
        expect(opener).to_be_focused(timeout=90_000)


def submit(page):
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    assert created.value.ok, created.value.text()
    run = created.value.json()
    page.goto("about:blank")  # The run's page keeps a core busy.
    return run


def pick_from_menu(page, run, action):
    page.goto(f"/v2/runs/flow-run/{run}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=action).click()


def act_on(page, run, action, seconds=None):
    pick_from_menu(page, run, action)
    if seconds:
        page.get_by_label("Timeout (seconds)").fill(str(seconds))
    with page.expect_response(re.compile(r"/(set_state|resume)$")) as answered:
        page.get_by_role("button", name=action).click()
    assert answered.value.ok, answered.value.text()
    page.goto("about:blank")


def test_a_wrong_value_starts_no_run(served):
    before = run_ids(served)
    refused = served.prefect("deployment", "run", "train/on-demand", "-p", "epochs=-1")
    assert refused.returncode != 0
    assert "epochs" in refused.stdout + refused.stderr
    assert run_ids(served) == before


def test_any_parameter_may_be_null_and_a_name_may_be_a_number(served):
    deployment = served.api("GET", "/deployments/name/train/on-demand")
    empty = dict.fromkeys(deployment["parameter_openapi_schema"]["properties"].keys() - {"recipe"})
    with served.pool_paused():
        for parameters in (empty, {"name": 7, "run_id": 7}):
            run = served.run("train/on-demand", **parameters)
            assert (
                parameters.items() <= served.api("GET", f"/flow_runs/{run}")["parameters"].items()
            )
            served.api("DELETE", f"/flow_runs/{run}")


def test_no_request_is_lost_while_sqlite_is_busy(served):
    before = run_ids(served)
    database = sqlite3.connect(served.folder / "prefect/prefect.db", timeout=60)
    with served.pool_paused(), ThreadPoolExecutor(10) as threads:
        with contextlib.closing(database):
            database.execute("BEGIN IMMEDIATE")
            requests = [threads.submit(served.run, "train/on-demand") for _ in range(10)]
            time.sleep(2)
        runs = [request.result() for request in requests]
        assert sorted(run_ids(served) - before) == sorted(runs)
        for run in runs:
            served.api("DELETE", f"/flow_runs/{run}")


def test_every_field_of_both_forms_can_be_filled_in(served, page):
    def submitted():
        with served.pool_paused():
            run = submit(page)
            served.api("DELETE", f"/flow_runs/{run['id']}")
        return run["parameters"]

    open_form(served, page, "train/on-demand")
    used = {"Epochs": "20", "Network": "resnet20", "Model's name": "colours", "Store": served.store}
    for title, value in used.items():
        expect(field(page, title)).to_contain_text(f"If empty: {value} ", timeout=90_000)
    expect(field(page, "Further settings")).to_contain_text(served.store)
    type_into(page, {"Model's name": "my pets"})
    page.get_by_role("button", name="Submit").click()
    expect(field(page, "Model's name")).to_contain_text("up to 99 letters", timeout=90_000)
    assert not re.search(r"\[A-Za-z|`", page.inner_text("body"))

    common = {"Images": "photos", "Store": "models", "Ranks": "2", "Credentials block": "secret/s3"}
    given = {"data_source": "photos", "store": "models", "ranks": 2, "credentials": "secret/s3"}
    type_into(page, common)
    type_into(
        page,
        {
            "Recipe": "demo",
            "Model's name": "pets",
            "Run to continue": "monday",
            "Seed": "0",
            "Epochs": "2.5",
            "Batch size": "8",
            "Further settings": '{"optimizer.momentum": 0.5}',
            "Start from weights": "champion",
            "Deadline in minutes": "90",
            "Keep the settings of": "another",
        },
    )
    choose(page, {"Network": "resnet18", "Optimizer": "adam", "Restart from": "train"})
    choose(page, {"Device": "CPU"})
    field(page, "Skip if unchanged").get_by_role("switch").click()

    # Prefect's form may keep the earlier error. The first Submit then only clears it.
    page.wait_for_timeout(5000)
    if "up to 99 letters" in field(page, "Model's name").inner_text():
        page.get_by_role("button", name="Submit").click()
    expect(field(page, "Model's name")).not_to_contain_text("up to 99 letters", timeout=90_000)
    assert submitted() == given | {
        "recipe": "demo",
        "name": "pets",
        "run_id": "monday",
        "seed": 0,
        "epochs": 2.5,
        "batch_size": 8,
        "overrides": {"optimizer.momentum": 0.5},
        "start_from": "champion",
        "deadline_minutes": 90,
        "settings_of": "another",
        "model_name": "resnet18",
        "optimizer_name": "adam",
        "restart_from": "train",
        "device": "CPU",
        "skip_unchanged": True,
    }

    open_form(served, page, "evaluate/on-demand")
    expect(field(page, "Store").locator("textarea")).to_have_value(served.store, timeout=90_000)
    type_into(page, common | {"Model": "pets@1"})
    choose(page, {"Device": "CPU"})
    assert submitted() == given | {"model": "pets@1", "device": "CPU"}


def test_a_deployment_run_publishes_a_model_with_its_report(served, champion):
    checkpoint = champion.record.settings["checkpoint"]
    assert (checkpoint["every_steps"], checkpoint["keep"]) == (20, 1)
    assert b"Confusion matrix" in champion.bundle.folder.read("report.html")
    run = champion.record.run_id
    assert dict(served.artifacts(run, "progress")) == {"Preparing": 100, "Training": 100}
    shown = dict(served.artifacts(run, "markdown"))
    assert shown.keys() == {"Settings", "Dataset", "Report"}
    assert r"| optimizer\.rate\.peak | 0\.02 |" in shown["Settings"]
    assert not served.artifacts(run, "image")


def test_the_ui_shows_the_report_s_charts(served, page, champion):
    query = {"artifacts": {"flow_run_id": {"any_": [champion.record.run_id]}}}
    artifacts = served.api("POST", "/artifacts/filter", query)
    (report,) = (each["id"] for each in artifacts if each["description"] == "Report")
    page.goto(f"/v2/artifacts/artifact/{report}")
    for chart in ("Training loss", "Images a second"):
        expect(page.get_by_alt_text(chart)).to_have_js_property("naturalWidth", 480, timeout=90_000)
    assert "base64" not in page.inner_text("body")
    assert page.get_by_alt_text("Confusion matrix").evaluate("image => image.naturalWidth") > 0
    page.goto(page.get_by_role("link", name="Open it as a page").get_attribute("href"))
    assert page.title() == str(champion)


def test_the_morning_check_and_a_way_back(served, page, champion):
    def shown():
        pages = served.model_page()
        return len(pages) == 1 and pages[0]["description"]

    registry = Registry(served.store, "colours")
    run = served.api("GET", f"/flow_runs/{champion.record.run_id}")
    assert re.fullmatch(r"colours \d{4}-\d\d-\d\d \d\d:\d\d", run["name"])
    assert run["state_name"] == "Promoted" and run["tags"] == ["thorflow"]
    assert run["state"]["message"].startswith(f"{champion} was promoted, with Top-1 ")
    if registry.latest.version() == champion.number:
        served.wait_until(served.run("train/on-demand", epochs=0.2), "Completed")
    before, latest = registry.champion.version(), registry.latest.version()

    # While a run keeps the first worker busy.
    busy = served.run("train/on-demand", epochs=5000, name="busy")
    served.wait(
        lambda: any("Training" in t for t in served.api("GET", f"/flow_runs/{busy}")["tags"])
    )
    served.wait_until(served.run("promote/on-demand", reason="To try it."), "Completed")
    assert f"colours@{latest}," in shown()
    served.api("POST", f"/flow_runs/{busy}/set_state", {"state": {"type": "CANCELLING"}})
    served.wait_until(busy, "Cancelled")

    open_form(served, page, "rollback/on-demand")
    type_into(page, {"Why": "It calls <b>red</b> blue."})
    served.wait_until(submit(page)["id"], "Completed")
    assert registry.champion.version() == before
    page.goto("/v2/artifacts")
    page.get_by_text(served.model_page()[0]["key"]).click()
    page.goto(f"/v2/artifacts/artifact/{served.model_page()[0]['id']}")
    for text in (f"The champion is colours@{before},", "It calls <b>red</b> blue.", "To try it."):
        expect(page.get_by_text(text).last).to_be_visible(timeout=90_000)
    plot = page.get_by_alt_text("each version on its own")
    expect(plot).to_have_js_property("naturalWidth", 640, timeout=90_000)
    page.goto("about:blank")

    promotion.lift_hold(registry, "someone")  # As a command does that knows of no server.
    served.wait(lambda: shown() and "holds" not in shown())


def test_a_pause_that_another_server_has_failed_goes_on(served):
    served.api("PATCH", "/work_pools/thorflow", {"is_paused": True})
    run = served.run("train/on-demand")
    state = {"type": "FAILED", "message": "The flow was paused and never resumed."}
    served.api("POST", f"/flow_runs/{run}/set_state", {"state": state, "force": True})
    served.wait_until(run, "Resuming")


def test_of_two_late_runs_the_newer_executes_and_finds_nothing_changed(served, champion):
    def due():
        runs, now = served.runs("train/nightly"), datetime.now(UTC)
        return [run for run in runs if datetime.fromisoformat(run["expected_start_time"]) < now]

    def ended():
        names = [run["state_name"] for run in due() if run["end_time"]]
        return len(names) == 2 and names

    registry = Registry(served.store, "colours")
    if registry.latest.version() != champion.number:
        served.wait_until(served.run("train/on-demand"), "Completed")
    versions = registry.numbers()
    with served.pool_paused():
        schedule(served, times=2)
        served.wait(lambda: len(due()) == 2)
    assert served.wait(ended) == ["Superseded", "Unchanged"]
    assert "Dataset" in dict(served.artifacts(due()[-1]["id"], "markdown"))
    assert registry.numbers() == versions


def test_a_worse_candidate_leaves_the_champion_and_is_reported(served, champion, inbox):
    before = {each["id"] for each in served.api("POST", "/automations/filter")}
    automations.install(NOTIFY)
    assert before < {each["id"] for each in served.api("POST", "/automations/filter")}
    registry = Registry(served.store, "colours")
    worse, best = registry.latest.version() + 1, registry.champion.version()
    run = served.run("train/on-demand", epochs=0.2, overrides={"optimizer.rate.peak": 1e-9})
    served.wait_until(run, "Refused")
    said = served.api("GET", f"/flow_runs/{run}")["state"]["message"]
    assert said.startswith(f"colours@{worse} was refused, with Top-1 ") and "`" not in said
    assert (registry.latest.version(), registry.champion.version()) == (worse, best)
    (message,) = served.wait(lambda: [text for text in inbox.messages if "champion" in text])
    assert re.match(
        f"Thorflow: colours@{worse} did not become champion .* of colours@{best}", message
    )


def test_a_run_from_the_form_that_fails_resumes_at_retry(served, page, inbox):
    automations.install(NOTIFY)
    open_form(served, page, "train/on-demand")
    type_into(page, {"Epochs": "5000"})
    run = submit(page)["id"]
    checkpoints = Folder(f"{served.store}/runs/colours/{run}/checkpoints")
    served.wait(lambda: len(checkpoints.children()) > 1)

    # As if another worker had taken its lock, and had ended since.
    locks = Locks(served.store, "colours")
    taken = max(locks.entries.numbers())
    locks.entries.create(taken + 1, locks.entries.read(taken))
    served.wait_until(run, "Failed")
    served.wait(
        lambda: any("failed" in text and "took the lock" in text for text in inbox.messages)
    )

    earlier = len(served.log())
    act_on(page, run, "Retry")
    served.wait(lambda: "Continuing from the checkpoint" in served.log()[earlier:])
    assert "This run has prepared its data already" in served.log()[earlier:]
    served.api("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
    served.wait_until(run, "Cancelled")


def test_the_evaluation_deployment_shows_its_scores(served, champion):
    run = served.run(
        "evaluate/on-demand", model="colours@champion", data_source=f"{served.store}/images"
    )
    served.wait_until(run, "Completed")
    shown = dict(served.artifacts(run, "markdown"))
    assert shown.keys() == {"Dataset", "Report"}
    assert "of 36 validation images" in shown["Report"]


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


def test_runs_keep_their_settings_though_serve_restarts_with_others(served, page, champion):
    a_run_outlives_its_process_its_server_and_a_pause_and_then_is_cancelled(served, page)
    a_retry_and_a_copy_keep_the_settings_that_serve_has_lost(served, page, champion)


def a_run_outlives_its_process_its_server_and_a_pause_and_then_is_cancelled(served, page):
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
    recipe = served.recipe.replace("peak: 0.02", "peak: 0.03")
    served.start("--set=optimizer.momentum=0.5", "--set=name=another", recipe=recipe)
    resumed(resumes + 2)
    assert "optimizer.rate.peak stays 0.02, and is not 0.03" in served.log()

    rank = next_checkpoint()
    stops = count_in_log(served, "Stopping with a checkpoint")
    errors = served.errors(run)
    act_on(page, run, "Pause")
    served.wait(lambda: not is_alive(rank) and not Locks(served.store, "colours").holder())
    assert count_in_log(served, "Stopping with a checkpoint") == stops + 1
    own_events = {
        "resource": {"id": [f"prefect.flow-run.{run}"]},
        "related": {"id": [f"prefect.tag.{automations.TAG}"]},
        "event": {"name": ["prefect.flow-run.stopped"]},
    }
    served.wait(lambda: served.api("POST", "/events/filter", {"filter": own_events})["events"])
    assert served.api("GET", f"/flow_runs/{run}")["state_name"] == "Suspended"
    act_on(page, run, "Resume")
    resumed(resumes + 3)
    next_checkpoint()
    act_on(page, run, "Pause", seconds=20)
    resumed(resumes + 4)

    rank = next_checkpoint()
    stops = count_in_log(served, "Stopping with a checkpoint")
    served.api("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
    served.wait_until(run, "Cancelled")
    served.wait(lambda: not is_alive(rank))
    assert count_in_log(served, "Stopping with a checkpoint") == stops + 1
    assert [name for name, _ in served.artifacts(run, "progress")].count("Training") == 1
    assert served.errors(run) == errors
    states = served.api("GET", f"/flow_run_states/?flow_run_id={run}")
    assert "FAILED" not in {each["type"] for each in states}


def a_retry_and_a_copy_keep_the_settings_that_serve_has_lost(served, page, champion):
    registry = Registry(served.store, "colours")
    first = champion.record
    act_on(page, first.run_id, "Retry")
    served.wait_until(first.run_id, "Completed", times=2)

    pick_from_menu(page, first.run_id, "Copy to new run")
    expect(field(page, "Epochs").locator("input")).to_have_value("20", timeout=90_000)
    type_into(page, {"Epochs": "0.5"})
    run = submit(page)["id"]
    served.wait_until(run, "Completed")
    expected = first.settings | {"run_id": run}
    expected["train"] = expected["train"] | {"epochs": 0.5}
    assert registry.resolve("latest").record.settings == expected
