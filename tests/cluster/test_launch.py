import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support import device, is_alive, wait_for
from thorflow.cluster import calls
from thorflow.cluster.launch import Ranks, call_on_ranks
from thorflow.cluster.plan import ClusterPlan
from thorflow.errors import InputError, RankError

FUNCTIONS = "tests.cluster.rank_functions"


@pytest.fixture(autouse=True)
def no_process_is_left(tmp_path, monkeypatch):
    monkeypatch.setenv("STARTED_BY_TEST", str(tmp_path))
    yield
    processes = psutil.process_iter(["environ"], ad_value=None)
    ours = [
        p for p in processes if (p.info["environ"] or {}).get("STARTED_BY_TEST") == str(tmp_path)
    ]
    wait_for(lambda: not any(map(is_alive, ours)), seconds=30)


def test_two_ranks_talk_and_rank_0_speaks_for_them(caplog, capfd):
    with caplog.at_level(logging.INFO, "thorflow"):
        results = call_on_ranks(
            f"{FUNCTIONS}:describe", {"ranks": 2}, 2, {"GREETING": "hello"}, device()
        )
    assert results == [{"rank": rank, "sum": 3, "greeting": "hello"} for rank in range(2)]
    assert caplog.messages == ["Hello from 0."]
    assert "Noise." not in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("ranks", "how", "error", "message"),
    [
        (2, "raise", RankError, r"(?s)^Rank 1 failed.*fail_on_last_rank.*ZeroDivisionError"),
        (2, "exit", RankError, r"(?s)^Rank 1 exited with status 3.*Last words"),
        (1, "input", InputError, r"^train.batch_size is too large\.$"),
    ],
)
def test_the_failing_rank_s_own_error_is_shown(ranks, how, error, message):
    with pytest.raises(error, match=message):
        call_on_ranks(f"{FUNCTIONS}:fail_on_last_rank", {"ranks": ranks, "how": how}, ranks)


def test_ranks_serve_several_calls_and_start_anew_after_a_death():
    with contextlib.closing(Ranks(ClusterPlan(device="CPU", ranks=1), None, sys.path)) as ranks:
        (first,) = ranks.call(f"{FUNCTIONS}:process_id", {})
        assert ranks.call(f"{FUNCTIONS}:process_id", {}) == [first]
        os.kill(first, signal.SIGKILL)
        with pytest.raises(RankError, match="Rank 0 was killed by signal 9"):
            ranks.call(f"{FUNCTIONS}:process_id", {})
        assert ranks.call(f"{FUNCTIONS}:process_id", {}) != [first]


def test_an_accelerator_is_left_in_order_and_given_time_before_a_retry(monkeypatch):
    """The ranks are on CPU, but the launcher is told otherwise once they run."""
    ranks = Ranks(plan := ClusterPlan(device="CPU", ranks=1), None, sys.path)
    (first,) = ranks.call(f"{FUNCTIONS}:process_id", {})
    process, ranks._plan = psutil.Process(first), plan.model_copy(update={"device": "Ascend"})
    with monkeypatch.context() as patch:
        patch.setattr(subprocess.Popen, "kill", lambda _: pytest.fail("It had to be killed."))
        ranks.close()
    assert not is_alive(process)

    def give_up():
        raise TimeoutError

    ranks.check = give_up
    monkeypatch.setattr("thorflow.cluster.launch.LocalNode", lambda *_: pytest.fail("Too soon."))
    with pytest.raises(TimeoutError):
        ranks.call(f"{FUNCTIONS}:process_id", {})


def test_a_rank_that_hangs_is_found_by_its_heartbeat():
    ranks = Ranks(ClusterPlan(device="CPU", ranks=2, hang_seconds=1), None, sys.path)
    with contextlib.closing(ranks), pytest.raises(RankError, match=r"hang.*cluster\.hang_seconds"):
        ranks.call(f"{FUNCTIONS}:hang_on_last_rank", {"ranks": 2})


def test_a_taken_port_is_a_failure_and_not_a_hang(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr("thorflow.cluster.launch.free_port", lambda: taken.getsockname()[1])
        with pytest.raises(RankError, match="scheduler"):
            call_on_ranks("thorflow.parallel.probe:probe", {"ranks": 2}, 2)


@pytest.mark.parametrize(
    ("ranks", "stop"), [(2, signal.SIGKILL), (1, signal.SIGTERM), (1, signal.SIGINT)]
)
def test_no_process_outlives_its_supervisor(tmp_path, pytestconfig, ranks, stop):
    (tmp_path / "started").mkdir()
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from thorflow.cluster.launch import call_on_ranks;"
        f"call_on_ranks('{FUNCTIONS}:wait_forever', {{'folder': '{tmp_path}/started'}}, {ranks})"
    )
    supervisor = subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    )
    try:
        wait_for(lambda: len(os.listdir(tmp_path / "started")) == ranks)
        family = psutil.Process(supervisor.pid).children(recursive=True)
        assert len(family) >= ranks
        supervisor.send_signal(stop)
        assert supervisor.wait(60) != 0
        wait_for(lambda: not any(map(is_alive, family)), seconds=30)
    finally:
        supervisor.kill()


def test_ranks_that_start_early_serve_the_later_jobs():
    def children():
        return {child.pid for child in psutil.Process().children()}

    plan, before = ClusterPlan(device="CPU", ranks=1), children()
    with calls.started_early(plan):
        early = children() - before
        with calls.keep_ranks():
            assert calls.probe(plan) == 1
            assert children() - before == early != set()
    assert children() == before
