"""Chooses the device and the number of ranks, and their environment, without MindSpore."""

import math
import os
import socket
from pathlib import Path

from thorflow.cluster.devices import choose_device, chosen_device_id, count_devices
from thorflow.cluster.nodes.rank_table import RankTable, read_rank_table
from thorflow.errors import InputError
from thorflow.settings import ClusterSettings, Device, NodeSettings, Precision, Section

STANDARD_OPERATORS_VARIABLE = "THORFLOW_STANDARD_OPERATORS"
RANKS_HERE_VARIABLE = "THORFLOW_RANKS_HERE"
GRAPHS_VARIABLE = "THORFLOW_GRAPHS"

_DEVICES_IN_A_NODE = 8
_FEW_RANKS = 16
_HCCL_S_MOST = 7200
# More ranks than cores is slow, but lets a small machine try a distributed run.
_CPU_RANKS_ON_ANY_MACHINE = 8


class ClusterPlan(Section):
    device: Device
    ranks: int
    standard_operators: bool = False
    """Whether a CPU's cores are for MindSpore's operators even where the tuned kernels exist."""
    hang_seconds: float = ClusterSettings().hang_seconds
    start_seconds: float = ClusterSettings().start_seconds
    nodes: NodeSettings = NodeSettings()
    node_counts: tuple[int, ...] = (1,)
    """Those with which the job can run, the largest first."""
    rank_table: RankTable | None = None
    store: str | None = None
    """What other nodes must be able to see."""

    @property
    def ranks_each(self) -> int:
        return self.ranks // self.node_counts[0]


def plan_cluster(
    settings: ClusterSettings, batch_size: int | None = None, precision: Precision = "auto"
) -> ClusterPlan:
    nodes = settings.nodes
    table = _rank_table(settings)
    if table and not nodes.count and len(table.servers) > 1:
        nodes = nodes.model_copy(update={"hosts": tuple(server.id for server in table.servers)})
    asked = settings.ranks or (table.ranks if table else None)
    count = nodes.count or 1
    if table and (table.ranks, len(table.servers)) != (asked, count):
        raise InputError(
            f"The rank table has {table.ranks} devices on {len(table.servers)} server(s), "
            f"but the settings ask for {asked} on {count}."
        )
    device: Device
    if nodes.count:
        device = "Ascend" if settings.device == "auto" else settings.device
        ranks = asked or count * (1 if device == "CPU" else _DEVICES_IN_A_NODE)
    else:
        device = choose_device(settings.device)
        ranks = _local_ranks(device, asked, batch_size)
    if ranks % count:
        raise InputError(f"cluster.ranks ({ranks}) must be a multiple of the {count} nodes.")
    if batch_size and batch_size % ranks:
        raise InputError(f"cluster.ranks ({ranks}) must divide train.batch_size ({batch_size}).")
    if (least := nodes.minimum or count) > count:
        raise InputError(f"cluster.nodes.minimum is {least}, but there are {count} node(s).")
    fitting = (
        n for n in range(count, least - 1, -1) if (batch_size or 0) % (n * ranks // count) == 0
    )
    return ClusterPlan(
        device=device,
        ranks=ranks,
        standard_operators=settings.kernels == "standard" or precision == "float16",
        nodes=nodes,
        node_counts=tuple(fitting),
        rank_table=table,
        **settings.model_dump(include={"hang_seconds", "start_seconds"}),
    )


def most_ranks(device: Device) -> int:
    if device == "CPU":
        return max(usable_cores(), _CPU_RANKS_ON_ANY_MACHINE)
    return count_devices(device)


def rank_environment(plan: ClusterPlan) -> dict[str, str]:
    """What each rank's environment gains."""
    # Compiling a graph is mostly small allocations; these settings take a fifth off its time.
    malloc = "glibc.malloc.tcache_count=4000:glibc.malloc.mxfast=0:glibc.malloc.hugetlb=1"
    environment = {
        "GLOG_v": "3",
        RANKS_HERE_VARIABLE: str(plan.ranks_each),
        "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", malloc),
    }
    if plan.device == "CPU":
        environment |= {
            "OMP_NUM_THREADS": str(max(1, usable_cores() // plan.ranks_each)),
            "OPENBLAS_NUM_THREADS": "1",
            STANDARD_OPERATORS_VARIABLE: str(int(plan.standard_operators)),
        }
    if plan.device == "CPU" and plan.ranks <= _FEW_RANKS:
        # A rank learns that all have joined from its next heartbeat, by default in 3 to 5 s.
        names = "MS_RETRY_INTERVAL_LOWER", "MS_RETRY_INTERVAL_UPPER"
        if not any(name in os.environ for name in names):
            environment |= dict.fromkeys(names, "1")
    if plan.device == "Ascend":
        # The first collective waits for the slowest compilation, and MindSpore's default is 600 s.
        # These outlast the supervisor's limit, whose message is the better one.
        seconds = round(plan.start_seconds) + 120
        timeouts = {
            "HCCL_CONNECT_TIMEOUT": min(seconds, _HCCL_S_MOST),
            "HCCL_EXEC_TIMEOUT": seconds,
        }
        environment |= {name: os.environ.get(name, str(value)) for name, value in timeouts.items()}
        # In the other mode an overflow gives the largest number, and would pass as finite.
        environment["MS_ASCEND_CHECK_OVERFLOW_MODE"] = "INFNAN_MODE"
    return environment


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return cores or 1
    return min(cores or 1, math.ceil(quota / period))


def free_port() -> int:
    """Chosen anew at each launch, so that a retry gets past a port that was taken."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _local_ranks(device: Device, asked: int | None, batch_size: int | None) -> int:
    most = most_ranks(device)
    dividing = max(count for count in range(1, most + 1) if (batch_size or 0) % count == 0)
    ranks = asked or (1 if device == "CPU" else dividing)
    if ranks > most:
        raise InputError(f"cluster.ranks is {ranks}, but this machine can run {most} on {device}.")
    if ranks == 1:
        chosen_device_id(device)
    return ranks


def _rank_table(settings: ClusterSettings) -> RankTable | None:
    if settings.device not in ("auto", "Ascend") or settings.ranks == 1:
        return None
    url = settings.rank_table or os.environ.get("RANK_TABLE_FILE")
    if url and settings.nodes.kubernetes.nodes:
        raise InputError(
            "A rank table can't name the devices that Kubernetes will choose. Unset it."
        )
    return read_rank_table(url) if url else None
