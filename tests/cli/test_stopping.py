"""`thorflow run` as a process, up to where it waits for a lock that the test holds."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from prefect import get_client
from prefect.client.schemas.filters import TaskRunFilter

from tests.support import wait_for
from thorflow.errors import InputError
from thorflow.flows.train import train
from thorflow.registry.locks import Locks

RUN = [Path(sys.executable).with_name("thorflow"), "run", "demo", "--set=cluster.ranks=1"]


@pytest.fixture
def start(tmp_path):
    """Starts a run. Gives its process and a function that reads its log."""

    def start(name, **variables):
        with (tmp_path / name).open("w") as log:
            process = subprocess.Popen(RUN, cwd=tmp_path, env=os.environ | variables, stderr=log)
        cleanup.callback(process.kill)
        return process, (tmp_path / name).read_text

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(Locks(str(tmp_path / "thorflow-store"), "demo").take("earlier").end)
        yield start


def id_once_waiting(process, log):
    wait_for(lambda: "Waiting for run earlier" in log() or process.poll() is not None)
    assert process.poll() is None, log()
    return re.search(r"This is run (\S+)\.", log())[1]


def test_two_runs_share_a_fresh_home_and_say_how_to_continue_when_interrupted(start, tmp_path):
    runs = [start(name, PREFECT_HOME=str(tmp_path / "new/home")) for name in ("one", "two")]
    for (process, log), interrupt in zip(runs, (signal.SIGINT, signal.SIGTERM), strict=True):
        run_id = id_once_waiting(process, log)
        process.send_signal(interrupt)
        assert process.wait(60) == 1
        assert log().endswith(f"run the same command with: --set run_id={run_id}\n")
        assert "Traceback" not in log()


def test_a_home_that_cannot_be_written_is_named(start, tmp_path):
    (tmp_path / "file").touch()
    process, log = start("log", PREFECT_HOME=str(tmp_path / "file/home"))
    assert process.wait(120) == 2
    (message,) = log().splitlines()
    assert f"{tmp_path}/file/home" in message and "PREFECT_HOME" in message


def test_the_next_run_marks_a_killed_one_as_crashed_and_a_live_one_not(start, prefect_server):
    def states_after_another_run():
        with pytest.raises(InputError):
            train("absent")
        return states()

    def states():
        with get_client(sync_client=True) as client:
            its_own = TaskRunFilter(flow_run_id={"any_": [run_id]}, name={"like_": "acquire_lock"})
            runs = [client.read_flow_run(run_id), *client.read_task_runs(task_run_filter=its_own)]
        return [run.state_name for run in runs]

    process, log = start("log", PREFECT_API_URL=prefect_server)
    run_id = id_once_waiting(process, log)
    wait_for(lambda: states() == ["Running", "Running"], 60, pause=0.2)
    assert states_after_another_run() == ["Running", "Running"]
    process.kill()
    process.wait()
    assert states_after_another_run() == ["Crashed", "Crashed"]
