"""`thorflow doctor` and `thorflow rank-table`."""

import itertools
import json
import logging
import platform
from collections.abc import Iterator
from pathlib import Path

import httpx

from thorflow.cli.summaries import Result
from thorflow.cluster.calls import keep_ranks
from thorflow.cluster.nodes import ssh
from thorflow.cluster.nodes.machine import this_machine
from thorflow.cluster.nodes.rank_table import RankTable, Server, check_rank_table
from thorflow.cluster.nodes.roster import greet
from thorflow.cluster.plan import ClusterPlan
from thorflow.doctor.finding import Finding, judge, trying
from thorflow.doctor.setup import check_cache, check_cluster, check_recipe, check_store
from thorflow.doctor.training import check_training
from thorflow.errors import InputError, ThorflowError
from thorflow.recipes.candidates import candidate_settings
from thorflow.recipes.load import load_settings
from thorflow.recipes.parse import parse_assignments
from thorflow.settings import Settings
from thorflow.storage.document import Envelope, timestamp
from thorflow.storage.provenance import provenance

_REPORT = Envelope("doctor-report", 1)
_SHOWN_SETTINGS = {"model", "optimizer", "train", "cluster"}

log = logging.getLogger(__name__)


def doctor(
    recipe: str, assignments: list[str], store: str | None, train: bool, report: str | None
) -> Result:
    given_store = {"store": store} if store else {}
    settings = load_settings(recipe, parse_assignments(assignments), given_store)
    findings = []
    try:
        settings = candidate_settings(settings)[0]
        checks = _findings(settings, train)
    except ThorflowError as error:
        remedy = "The other checks need the network. Mend that, or set train.start_from."
        checks = iter([judge("First weights", False, str(error), remedy)])
    for finding in checks:
        remedy = f"\n{'':8}{finding.remedy}" if finding.remedy else ""
        log.info("%-7s %s: %s%s", finding.outcome, finding.name, finding.detail, remedy)
        findings.append(finding.model_dump())
    result = {"findings": findings, "failed": sum(f["outcome"] == "failed" for f in findings)}
    if not (file := report or (train and "thorflow-doctor.json")):
        return result
    about = {"time": timestamp(), "system": platform.platform(), **provenance()}
    shown = settings.model_dump(include=_SHOWN_SETTINGS)
    _write(file, _REPORT.encode(result | about | {"settings": shown}))
    return result | {"report": str(Path(file).absolute())}


def rank_table(hosts: list[str], devices: list[int], output: str, assignments: list[str]) -> Result:
    given_hosts = {"cluster.nodes.hosts": hosts}
    nodes = load_settings(None, parse_assignments(assignments), given_hosts).cluster.nodes
    if nodes.hosts:
        plan = ClusterPlan(
            device="Ascend", ranks=nodes.count, nodes=nodes, node_counts=(nodes.count,)
        )
        with ssh.connections(plan) as links:
            machines = greet(plan, links)
            for host in links.keys() - machines.keys():
                raise InputError(f"{host}: {links[host].fault or 'it has not answered.'}")
    else:
        machines = {"This machine": this_machine()}
    servers = []
    for host, machine in machines.items():
        known = machine.device_addresses
        if not (numbers := devices or sorted(known)) or not known.keys() >= set(numbers):
            raise InputError(
                f"{host} has addresses for {len(known)} device(s) in /etc/hccn.conf, and lacks one "
                "that is needed. Set them with hccn_tool."
            )
        servers.append(Server(id=machine.address, devices=tuple((n, known[n]) for n in numbers)))
    table = check_rank_table(
        RankTable(servers=tuple(servers)).as_json(), "The table would be wrong"
    )
    _write(output, json.dumps(table.as_json(), indent=2).encode())
    return {"output": output, "servers": len(servers), "ranks": table.ranks}


def _findings(settings: Settings, train: bool) -> Iterator[Finding]:
    prefect = trying("Prefect", "Start the server, or mend or unset PREFECT_API_URL.", _prefect)
    recipe = list(check_recipe(settings))  # Outside, so that its rank is not kept.
    with keep_ranks():
        failed = False
        setup = recipe, check_store(settings.store), check_cache(), check_cluster(settings)
        for finding in itertools.chain(*setup):
            failed |= finding.outcome == "failed"
            yield finding
        yield from prefect
        if train and not failed:
            yield from check_training(settings)


def _prefect() -> str:
    import prefect
    from prefect.settings import get_current_settings

    if not get_current_settings().api.url:
        return f"{prefect.__version__}. No server is set, so a run starts its own"
    try:
        with prefect.get_client(sync_client=True) as client:
            client.read_flow_runs(limit=1)
    except httpx.HTTPStatusError as error:  # Its own message has the URL, and any password in that.
        raise InputError(f"The server answered {error.response.status_code}.") from error
    return f"{prefect.__version__}, and its server answers"


def _write(file: str, data: bytes) -> None:
    try:
        Path(file).write_bytes(data)
    except OSError as error:
        raise InputError(f"Can't write {file}: {error.strerror}.") from error
