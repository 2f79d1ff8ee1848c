"""Which nodes take part in an attempt, and their ranks as the supervisor sees them."""

import ipaddress
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from thorflow.cluster.events import Event
from thorflow.cluster.node import Place
from thorflow.cluster.nodes import kubernetes, ssh
from thorflow.cluster.nodes.links import Link
from thorflow.cluster.nodes.machine import Machine
from thorflow.cluster.nodes.rank_table import RankTable
from thorflow.cluster.nodes.remote import passed_variables, silence_seconds
from thorflow.cluster.plan import ClusterPlan
from thorflow.errors import InputError, RankError
from thorflow.storage.provenance import provenance

_POLL_SECONDS = 0.05

log = logging.getLogger(__name__)


class RemoteNode:
    def __init__(self, name: str, link: Link, silence: float) -> None:
        self.name = name
        self._link = link
        self._silence = silence

    def send(self, request: Event) -> None:
        self._link.send(request)

    def poll(self) -> list[Event]:
        fault = self._link.fault  # before the events, so that no last one is missed
        silent = time.monotonic() - (self._link.heard_at or 0)
        if not fault and silent > self._silence:
            fault = f"nothing has come from it for {silent:.0f} s."
        lost = [{"kind": "lost", "message": f"The node {self.name} is lost: {fault}"}]
        return self._link.receive() + (lost if fault else [])


def links_to_nodes(plan: ClusterPlan) -> AbstractContextManager[dict[str, Link]]:
    return ssh.connections(plan) if plan.nodes.hosts else kubernetes.pods(plan)


def check_nodes(plan: ClusterPlan) -> None:
    """Raises what no retry would mend. It starts no rank, and holds no device."""
    try:
        if plan.nodes.hosts:
            with ssh.connections(plan) as links:
                _choose(plan, links, greet(plan, links))
        elif plan.nodes.count:
            kubernetes.check(plan)
    except RankError as error:
        log.warning("%s", error)


def start_nodes(
    plan: ClusterPlan, links: Mapping[str, Link], check: Callable[[], None], verbose: bool
) -> list[RemoteNode]:
    chosen = _choose(plan, links, greet(plan, links, check))
    for name in links.keys() - chosen.keys():
        links[name].send({"kind": "quit"})
    table = plan.rank_table
    if table:
        servers = (s for s, name in zip(table.servers, links, strict=True) if name in chosen)
        table = RankTable(servers=tuple(servers))
    count = len(chosen)
    first = next(iter(chosen.values()))
    update = {"ranks": count * plan.ranks_each, "node_counts": (count,), "rank_table": table}
    start = {"kind": "start", "plan": plan.model_copy(update=update).model_dump()}
    # A pod has them from its Secret.
    variables = (passed_variables() if plan.nodes.hosts else {}) | (
        {"GLOG_v": "2"} if verbose else {}
    )
    for index, (name, machine) in enumerate(chosen.items()):
        place = Place(index=index, address=machine.address, master=first.address, port=first.port)
        links[name].send(start | {"place": place.model_dump(), "env": variables})
    return [RemoteNode(name, links[name], silence_seconds(plan)) for name in chosen]


def greet(
    plan: ClusterPlan, links: Mapping[str, Link], check: Callable[[], None] = lambda: None
) -> dict[str, Machine]:
    """Those that answer. Pods may wait in a queue, but not for long once enough of them run."""
    machines = dict[str, Machine]()
    least = plan.node_counts[-1]
    patience = silence_seconds(plan)
    deadline = time.monotonic() + (patience if plan.nodes.hosts else plan.start_seconds)
    while time.monotonic() < deadline:
        for name, link in links.items():
            for hello in link.receive():
                try:
                    machines[name] = Machine.model_validate(hello["machine"])
                except ValueError:
                    link.fault_lasts = True
                    link.fault = "it has another version of Thorflow."
        possible = {name for name, link in links.items() if not link.fault}
        if possible <= machines.keys() or (len(possible) < least and not plan.nodes.hosts):
            break
        if len(possible & machines.keys()) >= least:
            deadline = min(deadline, time.monotonic() + patience)
        check()
        time.sleep(_POLL_SECONDS)
    return {name: machines[name] for name in links if name in machines}


def unfit(plan: ClusterPlan, machine: Machine) -> str | None:
    if machine.code != provenance()["code"]["sha256"]:
        return "it has another version of Thorflow. Install the flow's own there."
    if (has := machine.ranks[plan.device]) < plan.ranks_each:
        return (
            f"it can run {has} rank(s) on {plan.device}, not {plan.ranks_each}. "
            "Check cluster.device and cluster.ranks."
        )
    if plan.nodes.count > 1 and ipaddress.ip_address(machine.address).is_loopback:
        return "the other nodes can't reach it by that name. Give its network address."
    return None


def _choose(
    plan: ClusterPlan, links: Mapping[str, Link], machines: Mapping[str, Machine]
) -> dict[str, Machine]:
    faults = {}
    lasting = 0
    for name, link in links.items():
        if name in machines and (reason := unfit(plan, machines[name])):
            faults[name] = reason
            lasting = lasting + 1
        elif link.fault or name not in machines:
            faults[name] = link.fault or "it has not answered."
            lasting = lasting + link.fault_lasts
    fit = [name for name in machines if name not in faults]
    reasons = "".join(f"\n  {name}: {fault}" for name, fault in faults.items())
    least = plan.node_counts[-1]
    if len(fit) < least:
        kind = InputError if len(links) - lasting < least else RankError
        raise kind(
            f"{len(fit)} of {len(links)} nodes can take part, and {least} must "
            f"(cluster.nodes.minimum):{reasons}"
        )
    count = next(count for count in plan.node_counts if count <= len(fit))
    if faults:
        log.warning("Going on with %d of %d nodes:%s", count, len(links), reasons)
    return {name: machines[name] for name in fit[:count]}
