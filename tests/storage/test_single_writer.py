"""Stores that can't choose among writers."""

import errno
import os
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem

from tests.storage.obs import HOST, Obs
from tests.support import publish
from thorflow.cli.main import main
from thorflow.errors import InputError
from thorflow.registry import locks
from thorflow.registry.locks import Locks
from thorflow.storage.exclusive import SINGLE_WRITER_VARIABLE, has_exclusive_create
from thorflow.storage.folder import Folder
from thorflow.tasks.referee import through_prefect


@pytest.fixture
def obs(monkeypatch):
    """With the settings in docs/stores.md."""
    resolve, server = socket.getaddrinfo, Obs()

    def locally(host, *rest, **options):
        return resolve("127.0.0.1" if str(host).endswith(HOST) else host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", locally)
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    monkeypatch.setenv("AWS_RESPONSE_CHECKSUM_VALIDATION", "when_required")
    monkeypatch.setenv("no_proxy", "*")
    with server.serving() as endpoint:
        addressing = {"s3": {"addressing_style": "virtual"}}
        monkeypatch.setitem(
            fsspec.config.conf, "s3", {"endpoint_url": endpoint, "config_kwargs": addressing}
        )
        server.store = f"s3://{uuid.uuid4().hex}"
        fsspec.filesystem("s3").mkdir(server.store)
        yield server


def test_runs_on_obs_take_turns_through_prefect(obs, prefect_server, monkeypatch):
    with pytest.raises(InputError, match=SINGLE_WRITER_VARIABLE):
        Locks(obs.store, "other").take("run")
    monkeypatch.setenv(SINGLE_WRITER_VARIABLE, "1")
    record = []

    def work(run):
        own = Locks(obs.store, "net")
        lock = own.take(run, referee=partial(through_prefect, own.folder.url))
        record.append(run)
        version = publish(obs.store, run).number
        time.sleep(0.1)
        record.append(run)
        lock.end()
        return version

    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(copy_context().run, work, name) for name in "abcd"]
    assert sorted(run.result() for run in runs) == [1, 2, 3, 4]
    assert record[::2] == record[1::2]


def test_a_number_whose_taker_died_is_passed_over(tmp_path, prefect_server, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(locks, "STALE_SECONDS", 0.2)
    own = Locks(str(tmp_path), "net")
    with through_prefect(own.folder.url, 1):
        own.take("run", referee=partial(through_prefect, own.folder.url)).end()
    assert own.entries.numbers() == [2]


def test_a_conflict_is_tried_again_and_a_missing_feature_is_explained(obs):
    obs.answers_to_conditions += [("409 Conflict", "ConditionalRequestConflict")] * 2
    assert Folder(obs.store).create("first", b"1") and not obs.answers_to_conditions
    obs.answers_to_conditions += [("501 Not Implemented", "NotImplemented")] * 20
    with pytest.raises(InputError, match=f"no conditional write. Set {SINGLE_WRITER_VARIABLE}"):
        Folder(obs.store).create("second", b"2")


def test_a_mount_without_hard_links_is_explained_and_can_be_used(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(InputError, match="FUSE and SMB"):
        Folder(str(tmp_path)).create("entry", b"1")
    monkeypatch.setenv(SINGLE_WRITER_VARIABLE, "1")
    assert [Folder(str(tmp_path)).create("entry", data) for data in (b"1", b"2")] == [True, False]
    assert (tmp_path / "entry").read_bytes() == b"1"


def test_a_store_is_judged_by_what_it_implements(tmp_path):
    """No request is sent."""
    huawei = fsspec.filesystem("s3", endpoint_url="https://obs.cn-north-4.myhuaweicloud.com")
    assert not has_exclusive_create(huawei)
    assert not has_exclusive_create(DirFileSystem(str(tmp_path), fsspec.filesystem("file")))
    assert has_exclusive_create(fsspec.filesystem("s3", endpoint_url="http://127.0.0.1:1"))


@pytest.mark.parametrize(
    "command",
    [
        "models promote net@1",
        "models rollback net --to 1",
        "models prune net --keep-versions 1",
        "store check --repair",
    ],
)
def test_a_command_that_moves_an_alias_waits_for_whoever_is_moving_one(
    tmp_path, prefect_server, monkeypatch, command
):
    monkeypatch.setenv(SINGLE_WRITER_VARIABLE, "1")
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.1)
    store = str(tmp_path)
    for run in "abc":
        publish(store, run)
    events = []
    lock = Locks(store, "net" + locks.OF_ALIASES).take("night")
    timer = threading.Timer(1, lambda: (events.append("released"), lock.end()))
    timer.start()
    assert main([*command.split(), "--store", store]) == 0
    assert events == ["released"]
