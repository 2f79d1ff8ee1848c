import errno
import re
import resource
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from tests.support import is_alive, needs_compiler, ranks_of, wait_for, write_colours
from thorflow.cluster import calls
from thorflow.cluster.launch import call_on_ranks
from thorflow.cluster.out_of_memory import sign_of
from thorflow.data.prepare import prepare
from thorflow.errors import OutOfMemoryError, StoppedError
from thorflow.recipes.load import load_settings
from thorflow.training.jobs import DatasetRef, TrainJob
from thorflow.workloads import jobs
from thorflow.workloads.catalog import workload_named
from thorflow.workloads.jobs import plan_run

pytestmark = pytest.mark.cpu_only
FUNCTIONS = "tests.cluster.rank_functions"
KILLED_TWICE = f"""
import os, pathlib, sys
pathlib.Path(sys.argv[1], "cgroup.procs").write_text(str(os.getpid()))
from thorflow.cluster.launch import call_on_ranks
for function in ("fill_memory", "kill_itself"):
    try:
        call_on_ranks("{FUNCTIONS}:" + function, dict(bytes=2**31), 1)
    except Exception as error:
        print(type(error).__name__, str(error).splitlines()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits a process's memory.")
def test_a_batch_that_is_too_large_stops_the_run_and_names_the_settings(tmp_path):
    write_colours(tmp_path / "images", side=8, train=22, val=1)
    fingerprint = prepare(str(tmp_path / "images"), str(tmp_path)).fingerprint
    large = {"train.batch_size": 64, "data.preprocessing.size": 256, "cluster.device": "CPU"}
    job = TrainJob(
        settings=load_settings("cifar10-sgd", large),
        dataset=DatasetRef(store=str(tmp_path), fingerprint=fingerprint),
        run_url=str(tmp_path / "run"),
    )
    with calls.keep_ranks():
        calls.probe(plan := plan_run(job.settings))
        (rank,) = ranks_of(psutil.Process())
        rank.rlimit(psutil.RLIMIT_AS, [rank.memory_info().vms + 2**31] * 2)
        with pytest.raises(StoppedError) as failure:
            jobs.train(plan, job, lambda _: None)
        assert not is_alive(rank)
    cause, remedy = str(failure.value).splitlines()
    assert cause.startswith("Rank 0 ran out of memory: ")
    assert re.search(r"up to 64 images.*train\.micro_batch.*train\.batch_size \(64\)", remedy)


def test_python_s_own_failure_is_known():
    with pytest.raises(OutOfMemoryError, match=r"^Rank 0 ran out of memory: Unable to allocate"):
        call_on_ranks(f"{FUNCTIONS}:allocate_too_much", {}, 1)


@needs_compiler
def test_a_kernel_s_failure_is_known():
    with pytest.raises(OutOfMemoryError, match=r"^Rank 0 ran out of memory: A kernel"):
        call_on_ranks(f"{FUNCTIONS}:starve_a_kernel", {}, 1)


@pytest.fixture
def small_cgroup():
    """Inside the tests' own. Version 2 allows no such child of a group that has processes."""
    try:
        (own,) = re.findall(r":memory:(.*)", Path("/proc/self/cgroup").read_text())
        (group := Path(f"/sys/fs/cgroup/memory{own}/thorflow-{uuid.uuid4().hex}")).mkdir()
    except (OSError, ValueError):
        pytest.skip("It needs the right to make a memory cgroup of version 1.")
    try:
        (group / "memory.limit_in_bytes").write_text(str(2**30))
        (group / "memory.swappiness").write_text("0")
        yield group
    finally:
        wait_for(lambda: not (group / "tasks").read_text(), seconds=30)
        group.rmdir()


def test_the_oom_killer_is_told_from_a_plain_kill(small_cgroup, pytestconfig):
    command = [sys.executable, "-c", KILLED_TWICE, small_cgroup]
    assert subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True).splitlines() == [
        "OutOfMemoryError Rank 0 ran out of memory: Linux's OOM killer ended it.",
        "RankError Rank 0 was killed by signal 9 (Killed).",
    ]


@pytest.mark.parametrize(
    "line",
    [  # As MindSpore 2.10's libraries for Ascend and GPU word it, and C++.
        "Out of Memory!!! Request memory size: 8589934592, device free size: 1024",
        "Device(id:0) memory isn't enough and alloc failed, kernel name: Conv2D-op1",
        "The device memory is not enough, the free memory size is 1024",
        "Memory not enough: failed to allocate GPU buffer queue memory[1024]",
        "Allocate device memory failed!",
        "std::bad_alloc",
    ],
)
def test_a_device_s_words_are_known(line):
    assert sign_of(RuntimeError(f"\n-----\n{line}\n-----\n- C++ Call Stack:")) == line


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("The size of input dim is not enough, which is 1"),
        RuntimeError("Malloc device memory failed, size[1], may be other processes occupying"),
        RuntimeError("[WARNING] DEVICE It may lead to Out Of Memory in HCCL or other components"),
        OSError(errno.EIO, "The store's server is out of memory"),
    ],
)
def test_what_a_retry_may_get_past_is_not_taken_for_it(error):
    assert sign_of(error) is None


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits a process's memory.")
def test_a_thread_that_cannot_start_counts_only_under_a_limit():
    error = RuntimeError("Resource temporarily unavailable")  # From MindSpore's compiler.
    before = resource.getrlimit(resource.RLIMIT_AS)
    if before[0] != resource.RLIM_INFINITY:
        pytest.skip("The tests run under a limit.")
    assert sign_of(error) is None
    resource.setrlimit(resource.RLIMIT_AS, (2**60, before[1]))
    try:
        assert "ulimit -v" in sign_of(error)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def test_a_table_s_remedy_names_only_settings_that_it_takes():
    remedy = workload_named("tabular").memory_remedy(load_settings("wide-deep"), ranks=1)
    assert "model.wide_deep.rows" in remedy and "micro_batch" not in remedy
