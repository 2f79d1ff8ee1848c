"""Which settings a run uses. Each stops where it would wait for its lock."""

import contextlib
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.sorting import ArtifactSort

from tests.flows.test_faults import when_logged
from thorflow.errors import DeadlineError, InputError
from thorflow.flows.precedence import stack_overrides
from thorflow.flows.request import Request
from thorflow.flows.train import train
from thorflow.recipes.load import load_settings
from thorflow.registry.locks import Locks
from thorflow.registry.runs import Run
from thorflow.settings import OptimizerSettings
from thorflow.tasks.attempt import current_attempt


@pytest.fixture
def begun(recipe):
    """A run that began with an override, and whose recipe has changed since."""
    settings = load_settings(recipe, {"run_id": "night", "optimizer.momentum": 0.5})
    Run.of(settings).begin(settings, "images")
    edited = Path(recipe).read_text().replace("peak: 0.02", "peak: 0.03")
    Path(recipe).write_text(edited.replace("every_steps: 20", "every_steps: 30"))
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(Locks(settings.store, settings.name).take("earlier").end)
        yield recipe


def shown_settings(recipe, **parameters):
    def reach_the_deadline():
        current_attempt().deadline = datetime.now(UTC)

    with when_logged("Waiting for run", reach_the_deadline), pytest.raises(DeadlineError):
        train(recipe, run_id="night", **parameters)
    with get_client(sync_client=True) as client:
        (newest,) = client.read_artifacts(
            artifact_filter=ArtifactFilter(type={"any_": ["markdown"]}),
            sort=ArtifactSort.CREATED_DESC,
            limit=1,
        )
    return newest.data.replace("\\", "")


def test_a_begun_run_keeps_what_decides_its_weights(begun, caplog):
    shown = shown_settings(begun)
    assert "| optimizer.rate.peak | 0.02 |" in shown
    assert "| optimizer.momentum | 0.5 |" in shown
    assert "| checkpoint.every_steps | 30 |" in shown
    assert "optimizer.rate.peak stays 0.02, and is not 0.03" in caplog.text


def without_optimizer(recipe):
    lines = Path(recipe).read_text().splitlines()
    Path(recipe).write_text("\n".join(line for line in lines if not line.startswith("optimizer")))
    return recipe


def test_a_run_that_began_under_other_defaults_keeps_them(recipe):
    asked = load_settings(without_optimizer(recipe), {"run_id": "night"})
    began = asked.model_copy(update={"optimizer": OptimizerSettings()})
    Run.of(began).begin(began, "images")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(Locks(began.store, began.name).take("earlier").end)
        shown = shown_settings(recipe)
    assert asked.optimizer.name == "thor_muon"
    for row in ("name | thor", "rate.peak | 0.1", "rate.warmup_share | 0.0", "nesterov | false"):
        assert f"| optimizer.{row} |" in shown


def test_a_retry_gets_the_whole_default_optimizer(recipe):
    this = SimpleNamespace(flow_run=SimpleNamespace(id="flow-run"), deployed={})
    request = Request.read({"recipe": without_optimizer(recipe), "settings_of": None}, this)
    recorded = request.whole_parameters({})
    assert recorded["optimizer_name"] == "thor_muon"
    again = load_settings(recipe, *stack_overrides(recorded, {}), {"run_id": "flow-run"})
    assert again == request.settings


def test_a_restart_from_scratch_takes_today_s_recipe(begun):
    assert "| optimizer.rate.peak | 0.03 |" in shown_settings(begun, restart_from="scratch")


def test_a_change_of_its_own_is_refused(begun):
    with pytest.raises(
        InputError, match=r"result: optimizer.rate.peak was 0.02 and is now 0.03\. "
    ):
        train(begun, run_id="night", overrides={"optimizer.rate.peak": 0.03})


@pytest.mark.parametrize("run", ["monday", "00000000-0000-0000-0000-000000000000"])
def test_the_settings_of_an_unknown_run_are_refused(recipe, run):
    with pytest.raises(InputError, match="settings_of must be the id of a flow run"):
        train(recipe, settings_of=run)


def test_a_space_at_the_end_of_a_path_is_shown(recipe, tmp_path):
    with pytest.raises(InputError, match=f"'{tmp_path}/images '"):
        train(recipe, data_source=f"{tmp_path}/images ")


def test_a_line_end_after_a_path_is_no_part_of_it(begun, tmp_path):
    shown = shown_settings(begun + "\n", data_source=f"{tmp_path}/images\r\n")
    assert f"| data.source | {tmp_path}/images |" in shown


def test_a_field_that_is_emptied_in_a_copy_takes_the_value_that_its_hint_gives(recipe, monkeypatch):
    deployed = {"recipe": recipe, "overrides": {"train.batch_size": "3", "data.source": "/photos"}}
    this = SimpleNamespace(flow_run=SimpleNamespace(id="first"), deployed=deployed)
    first = Request.read(deployed | {"settings_of": None, "batch_size": 9}, this)
    recorded = first.whole_parameters({})
    monkeypatch.setattr("thorflow.flows.request.parameters_of", lambda _: recorded)
    copy = Request.read(recorded | {"batch_size": None, "data_source": ""}, this).settings
    assert (copy.train.batch_size, copy.data.source) == (3, "/photos")


def test_a_flow_that_python_calls_turns_analytics_off():
    program = (
        "import thorflow.flows.train, prefect.settings as s;"
        "print(s.get_current_settings().server.analytics_enabled)"
    )
    bare = {k: v for k, v in os.environ.items() if "ANALYTICS" not in k}
    assert subprocess.check_output([sys.executable, "-c", program], env=bare) == b"False\n"
