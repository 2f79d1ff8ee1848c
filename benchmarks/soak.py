"""Kills the processes of a served run at random moments, and checks that its weights are those of
a run that was left alone. Nothing but Thorflow and Prefect brings the run back."""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import psutil

from thorflow.distributed.plan import free_port
from thorflow.registry.runs import Run
from thorflow.registry.versions import Registry
from thorflow.storage.urls import absolute

# The victim, its signal, and how often it is drawn.
FAULTS = [
    ("rank", signal.SIGKILL, 6),
    ("rank", signal.SIGTERM, 2),
    ("rank", signal.SIGSTOP, 2),
    ("msrun", signal.SIGKILL, 1),
    ("flow", signal.SIGKILL, 4),
    ("flow", signal.SIGTERM, 2),
    ("worker", signal.SIGKILL, 2),
    ("server", signal.SIGKILL, 2),
    ("everything", signal.SIGKILL, 1),
]
MODULES = {
    "rank": "thorflow.distributed.rank",
    "msrun": "thorflow.distributed.msrun",
    "flow": "prefect.engine",
    "worker": "worker",
    "server": "thorflow.cli.server",
}
START_UP_SECONDS = 20
EPOCHS_A_KILL = 2
PATIENCE_SECONDS = 900


class Site:
    """`thorflow serve` with a server of its own, and every process that descends from it."""

    def __init__(self, work: Path, store: str, ranks: int) -> None:
        port, recipe = free_port(), Path(__file__).with_name("soak.yaml")
        self._work, self._api = work, f"http://127.0.0.1:{port}/api"
        self._command = [
            *(Path(sys.executable).with_name("thorflow"), "serve", f"--port={port}"),
            *(f"--recipe={recipe}", f"--set=store={store}", f"--set=cluster.ranks={ranks}"),
            "--cron=0 0 29 2 *",
        ]

    def start(self) -> None:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
        with (self._work / "serve.log").open("a") as log:
            serve = subprocess.Popen(
                self._command,
                cwd=self._work,
                env=inherited | {"PREFECT_HOME": str(self._work / "prefect")},
                stdout=subprocess.PIPE,
                stderr=log,
            )
        if not (serve.stdout and serve.stdout.readline()):
            sys.exit(f"thorflow serve did not start. See {self._work}/serve.log")

    def processes(self, role: str) -> list[psutil.Process]:
        """Known by their environment, because some outlive their parents."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("PREFECT_HOME") == str(self._work / "prefect"):
                    words = process.cmdline()
                    own = next((name for name in ("msrun", *MODULES) if MODULES[name] in words), "")
                    found += [process] if role in (own, "everything") else []
        return found

    def submit(self, name: str, epochs: float) -> str:
        deployment = self._request("GET", "/deployments/name/train/on-demand")["id"]
        body = {"parameters": {"name": name, "epochs": epochs}}
        return self._request("POST", f"/deployments/{deployment}/create_flow_run", body)["id"]

    def wait(self, run: str, condition: Callable[[], bool] = lambda: False) -> bool:
        """False if the run completes first."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            with contextlib.suppress(httpx.HTTPError):  # The server may be the victim.
                state = self._request("GET", f"/flow_runs/{run}")["state"]
                if state["type"] == "COMPLETED":
                    return False
                if state["type"] in ("FAILED", "CANCELLED"):
                    sys.exit(f"The run was lost: {state['message']}")
            if time.monotonic() > deadline:
                sys.exit(f"The run is stuck. See {self._work}/serve.log")
            time.sleep(0.5)
        return True

    def _request(self, method: str, path: str, body: object = None) -> dict:
        response = httpx.request(method, self._api + path, json=body, trust_env=False)
        return response.raise_for_status().json()


def strike(site: Site, chance: random.Random) -> str:
    for _ in range(1000):
        ((role, sent, _),) = chance.choices(FAULTS, [weight for *_, weight in FAULTS])
        if victims := site.processes(role):
            break
    else:
        sys.exit("thorflow serve has ended.")
    for victim in victims if role == "everything" else [chance.choice(victims)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.send_signal(sent)
    if role == "everything":
        psutil.wait_procs(victims, 5)
        site.start()
    return f"{sent.name} for {role}"


def soak(site: Site, store: str, kills: int, seed: int) -> bool:
    chance, names = random.Random(seed), [f"soak-{os.getpid()}-{part}" for part in ("a", "b")]
    site.wait(site.submit(names[0], EPOCHS_A_KILL * kills))
    reference = Registry(store, names[0]).resolve("latest")
    steps = reference.meta["training"]["steps"]
    run = Run(store, names[1], site.submit(names[1], EPOCHS_A_KILL * kills))

    def step() -> int:
        return max(map(int, (run.folder / "checkpoints").children()), default=0)

    for kill in range(kills):
        due = max(step() + 1, 0.8 * steps * (kill + chance.random()) / kills)
        # Every third comes early, while it starts or recovers.
        early = time.monotonic() + (chance.uniform(0, START_UP_SECONDS) if kill % 3 == 0 else 1e9)
        if kill == kills - 1:  # While it evaluates or publishes.
            going = site.wait(run.id, lambda: run.has_finished("train"))
        else:
            going = site.wait(run.id, lambda d=due, e=early: step() >= d or time.monotonic() > e)
            time.sleep(chance.uniform(0, 0.5))
        if not going:
            sys.exit(f"The run ended after only {kill} kills.")
        print(f"{kill + 1:3}  near step {step():5} of {steps}: {strike(site, chance)}", flush=True)
    site.wait(run.id)
    soaked = Registry(store, names[1])
    ours, theirs = (v.ref.weights_sha256 for v in (soaked.resolve("champion"), reference))
    print(f"Left alone: {theirs}\nSoaked:     {ours}, in version(s) {soaked.numbers()}")
    return ours == theirs and soaked.numbers() == [1]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--store", help="a folder or URL (default: a temporary folder)")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    work = Path(tempfile.mkdtemp(prefix="soak-"))
    store = absolute(arguments.store or str(work / "store"))
    print(f"The log is {work}/serve.log", flush=True)
    site = Site(work, store, arguments.ranks)
    try:
        site.start()
        same = soak(site, store, arguments.kills, arguments.seed)
    finally:
        for process in site.processes("everything"):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    sys.exit(0 if same else "The results differ.")


if __name__ == "__main__":
    main()
