"""Two nodes and the flow's machine as network namespaces, with no route to anything else."""

import contextlib
import ctypes
import json
import os
import re
import subprocess
import sysconfig
import uuid
from pathlib import Path

import botocore.session
import psutil

from tests.s3 import s3_server
from tests.support import is_alive, tiny_recipe, wait_for, write_colours

FLOW = "10.213.0.1"
NODES = ("10.213.0.2", "10.213.0.3")
THORFLOW = Path(sysconfig.get_path("scripts"), "thorflow")
ROOT = Path(__file__).parents[3]


class Network:
    """While it lasts, this thread and the processes that it starts are on the flow's machine."""

    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.names = {a: f"thorflow-{uuid.uuid4().hex[:8]}" for a in (FLOW, *NODES)}
        for address, name in self.names.items():
            subprocess.run(["ip", "netns", "add", name], check=True)
            cleanup.callback(self._remove, name)
            (folder / address / "tmp").mkdir(parents=True)
            self.ip(address, "link set lo up")
        self.ip(FLOW, "link add switch type bridge")
        self.ip(FLOW, f"address add {FLOW}/24 dev switch")
        self.ip(FLOW, "link set switch up")
        for index, node in enumerate(NODES):
            self.ip(FLOW, f"link add port{index} type veth peer eth0 netns {self.names[node]}")
            self.ip(FLOW, f"link set port{index} master switch up")
            self.ip(node, f"address add {node}/24 dev eth0")
            self.ip(node, "link set eth0 up")
        own = cleanup.enter_context(open("/proc/thread-self/ns/net"))  # noqa: SIM115
        with open(f"/run/netns/{self.names[FLOW]}") as flow:
            _enter(flow)
        cleanup.callback(_enter, own)

    def ip(self, address, command):
        subprocess.run(["ip", "-n", self.names[address], *command.split()], check=True)

    def cut_between_nodes(self, cut):
        for port in ("port0", "port1"):
            self.ip(FLOW, f"link set {port} type bridge_slave isolated {'on' if cut else 'off'}")

    def unplug(self, node):
        self.ip(FLOW, f"link set port{NODES.index(node)} nomaster")

    def on(self, node, command):
        """The other machines' folders are hidden from it."""
        others = [self.folder / other for other in self.names if other != node]
        hide = "".join(f"mount -t tmpfs none {other} && " for other in others)
        return [
            "ip",
            "netns",
            "exec",
            self.names[node],
            "sh",
            "-c",
            f'{hide}exec "$@"',
            "-",
            *command,
        ]

    def variables(self, address):
        home = self.folder / address
        if not (cache := home / "cache/thorflow").exists():
            cache.mkdir(parents=True)
            (cache / "kernels").symlink_to(Path(os.environ["XDG_CACHE_HOME"], "thorflow/kernels"))
        own = {"TMPDIR": home / "tmp", "XDG_CACHE_HOME": home / "cache", "PYTHONPATH": ROOT}
        return {name: str(path) for name, path in own.items()}

    def start(self, name, command, **options):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, **{"stdout": log, "stderr": log, **options})
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def ranks_on(self, node):
        def is_rank(process):
            with contextlib.suppress(psutil.Error):
                return is_alive(process) and "thorflow.training.rank" in process.cmdline()

        return list(filter(is_rank, _processes_in(self.names[node])))

    def _remove(self, name):
        for process in _processes_in(name):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        subprocess.run(["ip", "netns", "delete", name], check=True)


class Flow:
    """`thorflow run` on the flow's machine, with an S3 store."""

    def __init__(self, network, settings, **variables):
        self.home, self._log = network.folder / FLOW, network.folder / "flow.log"
        (self.home / "s3").mkdir()
        endpoint = (
            f"http://{FLOW}:{network.cleanup.enter_context(s3_server(self.home / 's3', FLOW))}"
        )
        self.s3 = botocore.session.get_session().create_client("s3", endpoint_url=endpoint)
        self.s3.create_bucket(Bucket="store")
        write_colours(self.home / "images", side=8, train=15, val=4)
        places = "data.source: images\nstore: s3://store\nrun_id: one\n"
        (self.home / "recipe.yaml").write_text(tiny_recipe() + places)
        env = os.environ | network.variables(FLOW) | {"AWS_ENDPOINT_URL": endpoint} | variables
        env.pop("PREFECT_API_URL", None)
        env["PREFECT_HOME"] = str(self.home / "prefect")
        changes = [f"--set={key}={value}" for key, value in settings.items()]
        command = [THORFLOW, "run", "recipe.yaml", "--json", *changes]
        self.process = network.start(
            "flow", command, cwd=self.home, env=env, stdout=subprocess.PIPE
        )

    def log(self):
        return self._log.read_text()

    def wait(self, condition):
        wait_for(lambda: self.process.poll() is not None or condition(), 600, pause=0.2)
        assert condition(), self.log()

    def resumed_at(self):
        return [int(step) for step in re.findall(r"from the checkpoint of step (\d+)", self.log())]

    def keys(self, prefix=""):
        listed = self.s3.list_objects_v2(Bucket="store", Prefix=prefix)
        return [entry["Key"] for entry in listed.get("Contents", [])]

    def newest_checkpoint(self):
        keys = " ".join(self.keys("runs/colours/one/checkpoints/"))
        return max(map(int, re.findall(r"(\d+)/manifest.json", keys)), default=0)

    def read(self, key):
        return json.load(self.s3.get_object(Bucket="store", Key=key)["Body"])


def _enter(namespace):
    assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


def _processes_in(name):
    for pid in subprocess.check_output(["ip", "netns", "pids", name]).split():
        with contextlib.suppress(psutil.NoSuchProcess):
            if int(pid) != os.getpid():
                yield psutil.Process(int(pid))
