"""Two nodes, each with its own network, folders and sshd."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.cluster.nodes.network import NODES, Flow
from tests.s3 import listens
from tests.support import wait_for
from thorflow.cli.main import main
from thorflow.cluster.nodes.rank_table import read_rank_table
from thorflow.cluster.nodes.roster import check_nodes
from thorflow.errors import InputError
from thorflow.recipes.load import load_settings
from thorflow.workloads.jobs import plan_run

pytestmark = pytest.mark.cpu_only
EPOCHS = 80


@pytest.fixture
def over_ssh(network):
    """The settings that reach the nodes."""
    if not (sshd := shutil.which("sshd")):
        pytest.skip("It needs OpenSSH's server.")
    folder = network.folder
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    os.makedirs("/run/sshd", exist_ok=True)
    for node in NODES:
        variables = shlex.join(f"{name}={value}" for name, value in network.variables(node).items())
        (folder / node / "sshd_config").write_text(
            f"ListenAddress {node}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            f"StrictModes no\nPidFile none\nUsePAM yes\nPasswordAuthentication no\n"
            f"KbdInteractiveAuthentication no\nSetEnv {variables}\n"
        )
        network.start(node, network.on(node, [sshd, "-Def", folder / node / "sshd_config"]))
        wait_for(lambda node=node: listens(node, 22), 30)
    (folder / "known").write_text(f"* {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"IdentityFile {folder}/user\nIdentityAgent none\nUserKnownHostsFile {folder}/known\n"
    )
    # Its name would be a command to a careless shell, and it prints, as login scripts do.
    (script := folder / "set up $(exit 1).sh").write_text("echo Welcome\n")
    return {
        "cluster.nodes.hosts": json.dumps(NODES),
        "cluster.nodes.ssh_config": str(folder / "config"),
        "cluster.nodes.setup_script": str(script),
    }


@pytest.mark.long
def test_a_cut_link_is_resumed_and_a_lost_node_is_left_behind(network, over_ssh):
    patient = {"cluster.nodes.minimum": 1, "cluster.hang_seconds": 10, "train.epochs": EPOCHS}
    flow = Flow(network, over_ssh | patient)
    flow.wait(flow.newest_checkpoint)
    assert [bool(network.ranks_on(node)) for node in NODES] == [True, True]
    network.cut_between_nodes(True)
    flow.wait(lambda: "The ranks hang" in flow.log())
    network.cut_between_nodes(False)
    flow.wait(lambda: flow.resumed_at() and flow.newest_checkpoint() > flow.resumed_at()[0])
    assert "Going on with" not in flow.log()

    network.unplug(NODES[0])  # the one with rank 0 and the scheduler
    output, _ = flow.process.communicate(timeout=600)
    assert flow.process.returncode == 0, flow.log()
    result = json.loads(output)
    assert (result["steps"], result["metrics"]["top1"], result["version"]) == (7 * EPOCHS, 1, 1)
    first, second = flow.resumed_at()
    assert 0 < first < second < result["steps"]
    assert f"Going on with 1 of 2 nodes:\n  {NODES[0]}: " in flow.log()
    manifest = flow.read(result["model_url"].removeprefix("s3://store/") + "/manifest.json")
    assert manifest["content"]["meta"]["training"]["ranks"] == 1
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in flow.log() + json.dumps(manifest)
    wait_for(lambda: not any(map(network.ranks_on, NODES)), 30)


def test_what_no_retry_would_mend_is_refused_at_once(network, over_ssh):
    def check(**changes):
        check_nodes(plan_run(load_settings("demo", over_ssh, changes)))

    with pytest.raises(InputError, match=r"0 of 2 nodes.*\n.*can run 0 rank\(s\) on Ascend"):
        check()
    with pytest.raises(InputError, match=r"absent.*Install Thorflow there"):
        check(cluster={"device": "CPU", "nodes": {"python": "/absent; true"}})
    (network.folder / "known").write_text("")
    with pytest.raises(InputError, match="Host key verification failed"):
        check(cluster={"device": "CPU"})


def test_a_rank_table_is_written_from_the_hosts(network, over_ssh):
    # Each node gets an /etc/hccn.conf of its own, in a mount namespace that ends with the command.
    (python := network.folder / "python").write_text(
        "#!/bin/sh\n"
        f"exec unshare -m sh -c 'mount -t overlay none -o lowerdir=$TMPDIR:/etc /etc && "
        f'exec {sys.executable} "$@"\' - "$@"\n'
    )
    python.chmod(0o755)
    for index, node in enumerate(NODES):
        lines = (
            f"address_{n}=192.0.2.{10 * index + n + 1}\nnetmask_{n}=255.255.255.0\n"
            for n in range(4)
        )
        (network.folder / node / "tmp/hccn.conf").write_text("".join(lines))
    file = str(network.folder / "table.json")
    changes = [f"--set={key}={value}" for key, value in over_ssh.items()]
    changes.append(f"--set=cluster.nodes.python={python}")
    assert main(["rank-table", *NODES, "--output", file, *changes, "--devices", "2,3"]) == 0
    assert [(server.id, server.devices) for server in read_rank_table(file).servers] == [
        (NODES[0], ((2, "192.0.2.3"), (3, "192.0.2.4"))),
        (NODES[1], ((2, "192.0.2.13"), (3, "192.0.2.14"))),
    ]
