"""Kills the processes of a served run at random moments, and checks that its weights are those of
a run that was left alone. Nothing but Thorflow and Prefect brings the run back.

If this script or the machine is killed, the same command goes on where it was.
"""

import argparse
import contextlib
import fcntl
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import httpx
import psutil
from pydantic import BaseModel, Field

from thorflow.cluster.plan import free_port
from thorflow.registry.runs import Run
from thorflow.registry.versions import Registry
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.provenance import provenance
from thorflow.storage.urls import absolute
from thorflow.storage.user_cache import cache_root

# The victim, its signal, and how often it comes in a round of 30. A run is taken for dead only
# after minutes of silence once its worker is gone, so those faults are the rarest.
FAULTS = [
    ("rank", signal.SIGKILL, 9),
    ("rank", signal.SIGTERM, 3),
    ("rank", signal.SIGSTOP, 3),
    ("msrun", signal.SIGKILL, 2),
    ("flow", signal.SIGKILL, 5),
    ("flow", signal.SIGTERM, 2),
    ("worker", signal.SIGKILL, 2),
    ("server", signal.SIGKILL, 3),
    ("everything", signal.SIGKILL, 1),
]
MODULES = {
    "rank": "thorflow.training.rank",
    "msrun": "thorflow.cluster.msrun",
    "flow": "prefect.engine",
    "worker": "worker",
    "server": "thorflow.cli.server",
}
START_UP_SECONDS = 20
# Beyond one for each kill: training goes on while a worker or server comes back.
SPARE_EPOCHS = 8
PATIENCE_SECONDS = 900
RECIPE = Path(__file__).with_name("soak.yaml")
# Only how often Prefect looks for work. What it takes for a crash stays as it is.
POLLING = {
    "PREFECT_WORKER_QUERY_SECONDS": "2",
    "PREFECT_SERVER_EVENTS_PROACTIVE_GRANULARITY": "PT2S",
}

Fault = tuple[str, signal.Signals]


class Journal(BaseModel):
    """How far a soak has come. It is first saved when the run that is left alone has ended."""

    code: str
    kills: list[str] = []
    seconds: float = 0
    token: str = Field(default_factory=lambda: uuid.uuid4().hex[:8])
    """Tells its models from those of other soaks in the store."""

    @classmethod
    def open(cls, work: Path) -> "Journal":
        code = digest([provenance()["code"]["sha256"], RECIPE.read_text()])
        if (saved := Folder(str(work)).read("journal.json")) is None:
            return cls(code=code)
        journal = cls.model_validate_json(saved)
        if journal.code != code:
            sys.exit(f"The code has changed since this soak began. To start anew, delete {work}")
        return journal

    def save(self, work: Path) -> None:
        Folder(str(work)).write("journal.json", self.model_dump_json().encode())


def deal(kills: int, seed: int) -> list[Fault]:
    """In shuffled rounds, so that chance leaves out no kind of fault."""
    chance, faults = random.Random(seed), list[Fault]()
    one_round = [(role, sent) for role, sent, times in FAULTS for _ in range(times)]
    while len(faults) < kills:
        faults += chance.sample(one_round, len(one_round))
    return faults[:kills]


class Site:
    """`thorflow serve` with a server of its own, and every process that descends from it."""

    def __init__(self, work: Path, store: str, ranks: int) -> None:
        port = free_port()
        self._work = work
        self._api = httpx.Client(
            base_url=f"http://127.0.0.1:{port}/api",
            headers={"Connection": "close"},  # A kept one may be to a server that was killed.
            trust_env=False,
        )
        self._command = [
            *(Path(sys.executable).with_name("thorflow"), "serve", f"--port={port}"),
            *(f"--recipe={RECIPE}", f"--set=store={store}", f"--set=cluster.ranks={ranks}"),
            "--cron=0 0 29 2 *",
        ]

    def start(self) -> None:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
        with (self._work / "serve.log").open("a") as log:
            serve = subprocess.Popen(
                self._command,
                cwd=self._work,
                env=inherited | POLLING | {"PREFECT_HOME": str(self._work / "prefect")},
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

    def kill(self) -> None:
        while processes := self.processes("everything"):
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.1)

    def kill_with_this_script(self) -> None:
        """Or the run would finish undisturbed once the script is killed."""

        def guard(script: int) -> None:
            os.setsid()
            while os.getppid() == script:
                time.sleep(0.1)
            self.kill()

        multiprocessing.get_context("fork").Process(
            target=guard, args=[os.getpid()], daemon=True
        ).start()

    def submit(self, name: str, epochs: float) -> str:
        """For a name that was submitted before, that run."""
        deployment = self._request("GET", "/deployments/name/train/on-demand")["id"]
        body = {"parameters": {"name": name, "epochs": epochs}, "idempotency_key": name}
        return self._request("POST", f"/deployments/{deployment}/create_flow_run", body)["id"]

    def wait(
        self, run: str, condition: Callable[[], bool] = lambda: False, pause: float = 0.5
    ) -> bool:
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
            time.sleep(pause)
        return True

    def _request(self, method: str, path: str, body: object = None) -> dict:
        response = self._api.request(method, path, json=body)
        return response.raise_for_status().json()


def strike(site: Site, run: Run, fault: Fault, chance: random.Random) -> bool:
    """Once the victim is there. False if the run ends first."""
    role, sent = fault
    while site.wait(run.id, lambda: bool(site.processes(role))):
        victims = site.processes(role)
        has_hit = False
        chance.shuffle(victims)
        for victim in victims if role == "everything" else victims[:1]:
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.send_signal(sent)
                has_hit = True
        if has_hit:
            return True
    return False


def soak(site: Site, work: Path, store: str, kills: int, seed: int) -> bool:
    journal = Journal.open(work)
    began = time.monotonic() - journal.seconds
    for line in journal.kills:
        print(line, flush=True)
    site.kill()  # Whatever an earlier start of this soak has left.
    if not (work / "journal.json").exists():
        # The run to compare with must be left alone, so one that was cut short is forgotten.
        shutil.rmtree(work / "prefect", ignore_errors=True)
    site.kill_with_this_script()
    site.start()

    names = [f"soak-{journal.token}-{part}" for part in ("a", "b")]
    epochs = kills + SPARE_EPOCHS
    site.wait(site.submit(names[0], epochs))
    reference = Registry(store, names[0]).resolve("latest")
    journal.seconds = time.monotonic() - began
    journal.save(work)
    steps = reference.record.training.steps
    run = Run(store, names[1], site.submit(names[1], epochs))

    def step() -> int:
        return max(map(int, (run.folder / "checkpoints").children()), default=0)

    faults = deal(kills, seed)
    for kill in range(len(journal.kills), kills):
        role, sent = faults[kill]
        chance = random.Random(f"{seed} {kill}")
        due = max(step() + 1, steps * (kill + chance.random()) / epochs)
        # Every third comes early, while it starts or recovers.
        early = time.monotonic() + (chance.uniform(0, START_UP_SECONDS) if kill % 3 == 0 else 1e9)
        if kill == kills - 1:  # While it evaluates or publishes, which takes about a second.
            going = site.wait(run.id, lambda: run.has_finished("train"), pause=0.05)
        else:
            going = site.wait(run.id, lambda d=due, e=early: step() >= d or time.monotonic() > e)
            time.sleep(chance.uniform(0, 0.5))
            going = going and not run.has_finished("publish")
        if not (going and strike(site, run, faults[kill], chance)):
            sys.exit(f"The run ended after only {kill} kills. To start anew, delete {work}")
        journal.seconds = time.monotonic() - began
        when = f"{journal.seconds:5.0f} s  near step {step():5} of {steps}"
        journal.kills.append(f"{kill + 1:3} {when}: {sent.name} for {role}")
        journal.save(work)
        print(journal.kills[-1], flush=True)
        if role == "everything":
            site.kill()
            site.start()
    site.wait(run.id)
    soaked = Registry(store, names[1])
    ours, theirs = (v.ref.weights_sha256 for v in (soaked.resolve("champion"), reference))
    print(f"Left alone: {theirs}\nSoaked:     {ours}, in version(s) {soaked.numbers()}")
    print(f"It took {(time.monotonic() - began) / 60:.1f} minutes.")
    return ours == theirs and soaked.numbers() == [1]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--store", help="a folder or URL (default: beside the log)")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    # Not a temporary folder, which may not outlast the machine's restart.
    work = cache_root() / "soak" / digest(vars(arguments))[:12]
    work.mkdir(parents=True, exist_ok=True)
    store = absolute(arguments.store or str(work / "store"))
    with (work / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(f"This soak is already running, in {work}")
        print(f"The log is {work}/serve.log", flush=True)
        site = Site(work, store, arguments.ranks)
        try:
            same = soak(site, work, store, arguments.kills, arguments.seed)
        finally:
            site.kill()
        if not same:
            sys.exit(f"The results differ. To start anew, delete {work}")
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
