import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from thorflow.errors import StoppedError
from thorflow.registry import locks
from thorflow.registry.locks import Locks

HOLDER = """
import sys
from thorflow.errors import StoppedError
from thorflow.registry.locks import Locks

lock = Locks(sys.argv[1], "net").take("other")
print(flush=True)
input()
try:
    lock.confirm()
except StoppedError:
    sys.exit(7)
"""


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.1)


@pytest.fixture
def holder(tmp_path):
    command = [sys.executable, "-c", HOLDER, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def give_up():
    raise StoppedError


def test_turns_never_overlap(tmp_path):
    record = []

    def work(run):
        lock = Locks(str(tmp_path), "net").take(run)
        record.append(run)
        time.sleep(0.05)
        record.append(run)
        lock.end()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, "abcdef"))
    assert record[::2] == record[1::2]
    assert sorted(record[::2]) == list("abcdef")


def test_a_turn_keeps_out_only_runs_of_the_same_model(any_url):
    first = Locks(any_url, "net").take("a")
    with pytest.raises(StoppedError):
        Locks(any_url, "net").take("b", give_up)
    Locks(any_url, "another").take("b", give_up).end()
    first.end()
    assert Locks(any_url, "net").holder() is None
    Locks(any_url, "net").take("b", give_up).end()


def test_a_dead_process_on_this_machine_is_not_waited_for(tmp_path, holder):
    assert Locks(str(tmp_path), "net").holder()[0] == "other"
    holder.kill()
    holder.wait()
    Locks(str(tmp_path), "net").take("next", give_up).end()


def test_a_silent_holder_loses_its_turn_and_learns_so(tmp_path, holder, monkeypatch):
    monkeypatch.setattr(locks, "STALE_SECONDS", 0.5)
    holder.send_signal(signal.SIGSTOP)
    Locks(str(tmp_path), "net").take("next").end()
    holder.send_signal(signal.SIGCONT)
    holder.communicate(b"\n")
    assert holder.returncode == 7


def test_old_turns_are_removed_and_a_damaged_one_keeps_nobody_out(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "STALE_SECONDS", 0.2)
    for night in range(30):
        Locks(str(tmp_path), "net").take(str(night)).end()
    records = list(tmp_path.glob("turns/net/*"))
    assert len(records) == 16
    for record in records:
        record.write_bytes(record.read_bytes()[:50])
    assert Locks(str(tmp_path), "net").holder() is None
    Locks(str(tmp_path), "net").take("next").end()
