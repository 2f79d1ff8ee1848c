"""The flow in this process, with real ranks and real faults."""

import contextlib
import logging
import re
import shutil
import signal
import subprocess
import threading
from datetime import UTC, datetime
from pathlib import Path

import fsspec
import psutil
import pytest

from tests.s3 import Link, new_bucket
from tests.support import ranks_of, write_colours
from thorflow.errors import DeadlineError, DivergedError, InputError
from thorflow.flows.train import train
from thorflow.registry.locks import Locks
from thorflow.registry.versions import Registry, resolve_model
from thorflow.tasks import progress
from thorflow.tasks.attempt import current_attempt

EPOCHS = 100


@contextlib.contextmanager
def faults(by_step):
    """Each is called once, when training has passed its step."""

    def listen(activity, done, total, detail):
        if activity == "Training" and by_step and done >= min(by_step):
            by_step.pop(min(by_step))()

    token = progress.listener.set(listen)
    try:
        yield
    finally:
        progress.listener.reset(token)
    assert not by_step


@contextlib.contextmanager
def when_logged(text, act):
    class Listener(logging.Handler):
        def emit(self, record):
            if text in record.getMessage():
                act()

    logging.getLogger("thorflow").addHandler(listener := Listener())
    try:
        yield
    finally:
        logging.getLogger("thorflow").removeHandler(listener)


@pytest.fixture
def link(s3_port, monkeypatch):
    link = Link(s3_port)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{link.port}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    yield link
    link.cut()
    fsspec.get_filesystem_class("s3").clear_instance_cache()


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", disk]).returncode:
        pytest.skip("Mounting a small disk takes root.")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def checksum(summary):
    return resolve_model(summary.model_url, summary.store).ref.weights_sha256


def test_sigterm_an_outage_and_a_deadline_change_no_bit(recipe, link, tmp_path, cache, caplog):
    def terminate_the_rank():
        (rank,) = ranks_of(psutil.Process())
        rank.send_signal(signal.SIGTERM)

    def reach_the_deadline():
        current_attempt().deadline = datetime.now(UTC)

    whole = train(recipe, epochs=EPOCHS, overrides={"cluster.reuse_graphs": False})
    run = {"store": new_bucket(), "run_id": "night", "epochs": EPOCHS}
    with (
        faults({30: terminate_the_rank, 200: link.cut, 450: reach_the_deadline}),
        when_logged("Waiting up to an hour", threading.Timer(1, link.mend).start),
        pytest.raises(DeadlineError),
    ):
        train(recipe, **run)
    assert "Waiting up to an hour" in caplog.text
    assert not ranks_of(psutil.Process())

    # Another worker has no cache, and more images have arrived.
    shutil.rmtree(cache / "thorflow/shards")
    write_colours(tmp_path / "images", side=8, seed=1, train=16)
    with pytest.raises(InputError, match="seed was 1 and is now 2"):
        train(recipe, seed=2, **run)
    assert checksum(train(recipe, **run)) == checksum(whole)
    stops = re.findall(r"Stopping with a checkpoint of step (\d+)", "\n".join(caplog.messages))
    assert len(stops) == 2
    assert "Reusing compiled graphs" in caplog.text
    assert {f"Continuing from the checkpoint of step {n}" for n in stops} <= set(caplog.messages)


def test_a_run_goes_on_when_a_full_disk_has_room_again(recipe, small_disk, caplog):
    filler = small_disk / "filler"

    def fill():
        with pytest.raises(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(65536))

    with faults({60: fill}), when_logged("will be tried again", filler.unlink):
        summary = train(recipe, store=str(small_disk), epochs=60)
    assert f"tried again. The disk that holds {small_disk}" in caplog.text
    assert "Continuing from the checkpoint" in caplog.text
    assert summary.promoted
    assert not list(small_disk.rglob(".partial-*"))


def test_a_diverged_run_fails_at_once_and_publishes_nothing(recipe, tmp_path, caplog):
    with pytest.raises(DivergedError, match=r"optimizer\.rate\.peak"):
        train(recipe, overrides={"optimizer.rate.peak": 1e30})
    assert "tried again" not in caplog.text
    assert "Traceback" not in caplog.text
    assert Registry(str(tmp_path / "store"), "colours").numbers() == []


def test_a_deadline_also_ends_the_wait_for_a_turn(recipe, tmp_path):
    lock = Locks(str(tmp_path / "store"), "colours").take("earlier")
    with pytest.raises(DeadlineError):
        train(recipe, deadline_minutes=0.02)
    lock.end()
    assert not Path(tmp_path, "store/runs").exists()
