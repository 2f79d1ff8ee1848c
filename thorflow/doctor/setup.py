"""Whether a run with these settings could start: its recipe, machines, store and cache."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from functools import partial

from thorflow.cluster import calls
from thorflow.cluster.nodes import kubernetes, ssh
from thorflow.cluster.nodes.machine import Machine, this_machine
from thorflow.cluster.nodes.roster import greet, unfit
from thorflow.cluster.plan import ClusterPlan
from thorflow.doctor.finding import Finding, judge, trying
from thorflow.doctor.patterns import has_patterns
from thorflow.errors import InputError, StoreError
from thorflow.settings import Settings
from thorflow.settings.stored import functions_of
from thorflow.storage.exclusive import REMEDY as ONE_WRITER
from thorflow.storage.folder import Folder
from thorflow.storage.user_cache import REMEDY, cache_root
from thorflow.workloads.jobs import dry_run, plan_run

PYTHONS = ("3.11", "3.12")
MINDSPORE = "2.10.0"
TOOLKITS = ("8.2", "8.3", "8.5", "9.0", "9.1")
"""Those that this MindSpore's own check accepts."""


def check_store(url: str) -> Iterator[Finding]:
    def write_read_delete() -> str:
        folder = Folder(url)
        name = f"doctor-{uuid.uuid4().hex}"
        data = os.urandom(16)
        folder.create(name, data)
        try:
            if folder.create(name, b"another"):
                raise StoreError(
                    f"It let two writers create one file, so runs could collide. {ONE_WRITER}"
                )
            if folder.read(name) != data or name not in folder.children():
                raise StoreError("A file that was just written is missing or different.")
        finally:
            folder.delete(name)
        if folder.read(name) is not None:
            raise StoreError("A deleted file is still there.")
        mode = "" if folder.is_exclusive else ", in single-writer mode"
        return f"{folder.url} writes, reads, lists and deletes{mode}"

    remedy = "Check the URL, the credentials and their rights."
    return trying("Store", remedy, write_read_delete)


def check_recipe(settings: Settings) -> Iterator[Finding]:
    def match() -> str:
        dry_run(settings)
        return f"each matches a trainable parameter of {settings.model.name}"

    def run_own_code() -> str:
        dry_run(settings)
        return f"{' and '.join(functions_of(settings).values())} ran on made-up images"

    if functions_of(settings):
        yield from trying("Own code", "Correct that code, or its settings.", run_own_code)
    elif has_patterns(settings):
        remedy = "Check optimizer.routes, optimizer.no_decay and optimizer.rate_factors."
        yield from trying("Patterns", remedy, match)


def check_cache() -> Iterator[Finding]:
    """Only a warning: with a store on disk, a run without a cache is just slower."""
    for name in ("kernels", "graphs", "shards"):
        folder = cache_root() / name
        try:
            cache_root().mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder if folder.exists() else cache_root()).close()
        except OSError as error:
            detail = f"{folder} can't be written ({error.strerror})"
            yield Finding(name="Cache", outcome="warning", detail=detail, remedy=REMEDY)
            return
    yield Finding(name="Cache", outcome="ok", detail=f"{cache_root()} can be written")


def check_cluster(settings: Settings) -> Iterator[Finding]:
    try:
        plan = plan_run(settings)
    except InputError as error:
        wanted = settings.cluster.device
        if not settings.cluster.nodes.count:
            yield from check_machine(this_machine(), wanted == "Ascend")
        yield judge("Cluster", False, str(error), "Change the setting, or what it names.")
        return
    if plan.nodes.hosts:
        findings = list(trying("Nodes", "Check cluster.nodes.", partial(_check_hosts, plan)))
    elif plan.nodes.count:
        findings = list(trying("Kubernetes", "See docs/ascend.md.", partial(_check_job, plan)))
    else:
        machine = this_machine()
        expected = settings.cluster.device == "auto" and bool(machine.driver or machine.toolkit)
        findings = list(check_machine(machine, plan.device == "Ascend" or expected))
        findings += check_rank_table(plan, 0, machine)
    yield from findings
    if all(finding.outcome != "failed" for finding in findings):
        remedy = "--verbose shows MindSpore's log. Nodes must reach each other's ports."
        yield from trying("Ranks", remedy, partial(_check_ranks, plan))


def check_machine(machine: Machine, for_ascend: bool) -> Iterator[Finding]:
    install = "Run scripts/install."
    yield judge("Python", _release(machine.python) in PYTHONS, machine.python, install)
    yield judge("MindSpore", machine.mindspore == MINDSPORE, machine.mindspore, install)
    counts = ", ".join(f"{machine.ranks[device]} {device}" for device in ("Ascend", "GPU"))
    yield judge(
        "Devices",
        machine.ranks["Ascend"] > 0 or not for_ascend,
        counts,
        "Check `npu-smi info` and ASCEND_RT_VISIBLE_DEVICES. Give a container /dev/davinci*.",
    )
    if not machine.has_ip_command:
        detail = "`ip` is missing, and msrun calls it"
        remedy = "Install iproute2."
        yield Finding(name="Network", outcome="warning", detail=detail, remedy=remedy)
    if for_ascend:
        yield judge(
            "Driver",
            machine.driver is not None,
            machine.driver or "not found",
            "Install Huawei's driver. A container needs /usr/local/Ascend/driver mounted.",
        )
        yield judge(
            "CANN",
            _release(machine.toolkit or "") in TOOLKITS,
            "ASCEND_HOME_PATH is not set"
            if machine.toolkit is None
            else machine.toolkit or "unknown",
            f"Install one of {', '.join(TOOLKITS)} with its kernels, and source its set_env.sh.",
        )
        missing = ", ".join(machine.missing_for_cann)
        detail = f"{missing} can't be imported" if missing else "all that its compiler imports"
        yield judge(
            "CANN's packages",
            not missing,
            detail,
            'Run scripts/install, or pip install ".[ascend]".',
        )


def check_rank_table(plan: ClusterPlan, index: int, machine: Machine) -> Iterator[Finding]:
    if plan.rank_table:
        listed = plan.rank_table.servers[index].devices
        real = machine.device_addresses
        wrong = [
            f"device {number} is {real.get(number, 'not')} in /etc/hccn.conf, not {address}"
            for number, address in listed
            if real.get(number) != address
        ]
        detail = "; ".join(wrong) or f"its {len(listed)} addresses are this machine's"
        yield judge("Rank table", not wrong, detail, "Write it anew with `thorflow rank-table`.")


def _check_hosts(plan: ClusterPlan) -> Iterator[Finding]:
    with ssh.connections(plan) as links:
        machines = greet(plan, links)
        faults = {host: link.fault for host, link in links.items()}
    for index, host in enumerate(plan.nodes.hosts):
        machine = machines.get(host)
        fault = unfit(plan, machine) if machine else faults[host] or "it has not answered."
        yield judge(host, not fault, fault or "answers", f"Try: ssh {host}")
        if machine:
            own = [
                *check_machine(machine, plan.device == "Ascend"),
                *check_rank_table(plan, index, machine),
            ]
            yield from (each.model_copy(update={"name": f"{host}: {each.name}"}) for each in own)


def _check_job(plan: ClusterPlan) -> str:
    kubernetes.check(plan)
    return "the API server accepts the job"


def _check_ranks(plan: ClusterPlan) -> str:
    with contextlib.ExitStack() as cleanup:
        if plan.store:  # The ranks look for something in it.
            folder = Folder(plan.store)
            name = f"doctor-{uuid.uuid4().hex}"
            folder.write(name, b"")
            cleanup.callback(folder.delete, name)
        ranks = calls.probe(plan)
    return f"{ranks} started on {plan.device}, and summed correctly"


def _release(version: str) -> str:
    return ".".join(version.split(".")[:2])
