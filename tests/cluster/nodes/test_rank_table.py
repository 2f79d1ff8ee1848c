"""Rank tables, and what a plan and a node make of them. No HCCL is involved."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thorflow.cluster import node
from thorflow.cluster.nodes.machine import this_machine
from thorflow.cluster.nodes.rank_table import RankTable, Server, check_rank_table, read_rank_table
from thorflow.doctor.setup import check_rank_table as check_addresses
from thorflow.errors import InputError
from thorflow.recipes.load import load_settings
from thorflow.workloads.jobs import plan_run


def table(servers=2, numbers=(4, 5)):
    return RankTable(
        servers=[
            Server(id=f"node{s}", devices=[(n, f"192.0.2.{16 * s + n}") for n in numbers])
            for s in range(servers)
        ]
    )


@given(st.integers(1, 8), st.sets(st.integers(0, 15), min_size=1))
def test_what_is_written_is_read(servers, numbers):
    written = table(servers, sorted(numbers))
    assert check_rank_table(written.as_json(), "It") == written


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_windows_saves_it_and_with_bare_numbers(tmp_path, encoding):
    text = json.dumps(table().as_json(), indent=1).replace('"4"', "4").replace("\n", "\r\n")
    (tmp_path / "t.json").write_text(text, encoding)
    assert read_rank_table(str(tmp_path / "t.json")) == table()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"server_count": "2"', '"server_count": "3"', "server_count is 3, but it lists 2"),
        ('"rank_id": "2"', '"rank_id": "1"', "192.0.2.20 has rank_id 1, but 2 is next"),
        ("192.0.2.5", "192.0.2.4", "has 192.0.2.4 2 times"),
        ("192.0.2.5", "192.1.*.6", r"server_list\.0\.device\.1\.device_ip"),
        ("node1", "-oProxyCommand=x", r"server_list\.1\.server_id"),
        ('"device_id": "5"', '"device_id": "4"', "device_ids of node0 must rise"),
        ("completed", "initializing", "status initializing"),
        ('"completed"}', '"completed",}', "is not JSON.*line 1"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(tmp_path, old, new, message):
    (tmp_path / "t.json").write_text(json.dumps(table().as_json()).replace(old, new))
    with pytest.raises(InputError, match=rf"t\.json.*{message}"):
        read_rank_table(str(tmp_path / "t.json"))


def test_a_table_gives_the_hosts_the_ranks_and_each_node_s_devices(tmp_path, monkeypatch):
    (tmp_path / "t.json").write_text(json.dumps(table().as_json()))
    monkeypatch.setenv("RANK_TABLE_FILE", str(tmp_path / "t.json"))
    monkeypatch.delenv("HCCL_CONNECT_TIMEOUT", raising=False)  # Importing MindSpore sets it.
    monkeypatch.setenv("HCCL_EXEC_TIMEOUT", "77")
    plan = plan_run(load_settings("imagenet-thor"))
    assert (plan.device, plan.ranks, plan.nodes.hosts) == ("Ascend", 4, ("node0", "node1"))
    place = node.Place(index=1, address="192.0.2.101", master="192.0.2.100", port=5000)
    assert set(node.command(plan, place, Path("/scratch"))) >= {
        *("--worker_num=4", "--local_worker_num=2", "--node_rank=1", "--master_addr=192.0.2.100"),
        "--rank_table_file=/scratch/rank_table.json",
    }
    expected = {
        "ASCEND_RT_VISIBLE_DEVICES": "4,5",
        "HCCL_CONNECT_TIMEOUT": "1920",
        "HCCL_EXEC_TIMEOUT": "77",
    }
    assert node.environment(plan, place, {}).items() >= expected.items()

    machine = this_machine().model_copy(
        update={"device_addresses": dict(table().servers[0].devices)}
    )
    outcomes = [next(check_addresses(plan, index, machine)).outcome for index in (0, 1)]
    assert outcomes == ["ok", "failed"]
    with pytest.raises(InputError, match=r"has 4 devices on 2 server.*ask for 8"):
        plan_run(load_settings("imagenet-thor-8"))


def test_fewer_nodes_must_still_divide_the_batch():
    nodes = {"hosts": [f"node{n}" for n in range(32)], "minimum": 5}
    plan = plan_run(load_settings("imagenet-thor-256", {"cluster.nodes": nodes}))
    assert (plan.ranks_each, plan.node_counts) == (8, (32, 16, 8))
