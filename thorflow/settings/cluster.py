"""The `cluster` section: where and how the ranks run."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from thorflow.settings.section import Index, Positive, Section

Device = Literal["Ascend", "GPU", "CPU"]
HOST = r"^([A-Za-z0-9_][A-Za-z0-9_.-]{0,63}@)?[A-Za-z0-9][A-Za-z0-9_.:-]{0,252}$"


class Fusion(Section):
    """How tensors are packed into all-reduce buffers."""

    split: tuple[Index, ...] = ()
    """A buffer ends after each of these tensors, counted from 0. `[107]` makes two buffers."""
    megabytes: Positive = 64
    """Size of a buffer, where no split is given."""


class CacheSettings(Section):
    """A machine's copies of shards. A store on disk is read in place, unless access is `memory`."""

    access: Literal["mapped", "memory", "disk"] = "mapped"
    """Map the files, copy them to shared memory, or read each image from disk."""
    gigabytes: Positive = 32
    """The cache's greatest size. It also takes at most 80% of the room that it finds."""


class KubernetesSettings(Section):
    nodes: int = Field(0, ge=0, le=512)
    """Pods of a Volcano job. With 0, Kubernetes is not used."""
    image: str | None = None
    """The pods' container image. It must hold the same Thorflow as the flow."""
    namespace: str = "thorflow"
    """The namespace in which the job is created."""
    queue: str = "default"
    """The Volcano queue in which the job waits."""
    resource: str | None = None
    """Each rank asks for one of these. By default `huawei.com/Ascend910`, `nvidia.com/gpu` or
    `cpu`, according to the device."""
    cores: int = Field(6, ge=1, le=256)
    """Cores that a pod requests for each accelerator, mostly to decode images."""
    gigabytes: int = Field(8, ge=1, le=4096)
    """Memory that a pod requests for each rank."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels for the job and its pods."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Labels that a machine must have to get one of the pods."""
    store_claim: str | None = None
    """A volume claim that holds a store on disk. It is mounted at the store's path."""


class NodeSettings(Section):
    """Other machines for the ranks. Without any, they run beside the flow."""

    hosts: tuple[Annotated[str, Field(pattern=HOST)], ...] = Field((), max_length=512)
    """Machines that are reached by `ssh`, each as HOST or USER@HOST."""
    ssh_config: str | None = None
    """An SSH configuration file to use in place of `~/.ssh/config`."""
    kubernetes: KubernetesSettings = KubernetesSettings()
    minimum: int | None = Field(None, ge=1)
    """Go on with as few nodes as this. By default, all are needed."""
    python: str | None = None
    """The nodes' Python. By default the flow's own path over SSH, and `python3` in a pod."""
    setup_script: str = "/usr/local/Ascend/ascend-toolkit/set_env.sh"
    """A shell script that is sourced first on each node that has it."""

    @property
    def count(self) -> int:
        return len(self.hosts) or self.kubernetes.nodes

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if len(set(self.hosts)) < len(self.hosts):
            raise ValueError("hosts names a machine twice")
        if self.hosts and self.kubernetes.nodes:
            raise ValueError("give hosts or kubernetes.nodes, not both")
        if self.kubernetes.nodes and not self.kubernetes.image:
            raise ValueError("kubernetes.nodes needs kubernetes.image")
        return self


class Execution(Section):
    mode: Literal["graph", "pynative"] = "graph"
    """`graph` compiles the step. `pynative` runs it one operator at a time, for debugging."""
    jit_level: Literal["O0", "O1"] = "O0"
    """O1 fuses operators. MindSpore calls it experimental."""


class ProfileSettings(Section):
    steps: int = Field(0, ge=0, le=1000)
    """Record this many steps with MindSpore's profiler, on rank 0."""
    after_step: int = Field(10, ge=0)
    """Recording begins after this step."""


class ClusterSettings(Execution):
    device: Literal["auto", Device] = "auto"
    """`auto` is Ascend if present, else GPU, else CPU. With other nodes it is Ascend."""
    ranks: int | None = Field(None, ge=1, le=4096)
    """Training processes, over all nodes. They must divide the batch. By default each node has
    one on CPU, and otherwise one for each accelerator. Other nodes are taken to have 8."""
    nodes: NodeSettings = NodeSettings()
    rank_table: str | None = None
    """Path or URL of HCCL's rank table, which is optional. By default `RANK_TABLE_FILE`."""
    sink_data: bool = False
    """Send batches ahead to a queue on the accelerator. CPU has none."""
    decoding_processes: int | None = Field(None, ge=0, le=64)
    """Processes that decode images for each rank. With 0, its own threads do. By default there
    are none on CPU, and otherwise as many as the rank's share of the cores, up to 16."""
    profile: ProfileSettings = ProfileSettings()
    kernels: Literal["auto", "standard"] = "auto"
    """`auto` takes the tuned CPU kernels where they can be built."""
    reuse_graphs: bool = True
    """On CPU, keep compiled graphs for the next run with the same settings and code."""
    shared_memory: bool = True
    """CPU ranks on one machine sum float32 gradients through shared memory, with the tuned kernels.
    Otherwise MindSpore's all-reduce does it, in the buffers of `gradient_fusion`."""
    cache: CacheSettings = CacheSettings()
    gradient_fusion: Fusion = Fusion()
    """How gradients are packed into all-reduce buffers."""
    second_order_fusion: Fusion = Fusion()
    """How THOR's factors or inverses are packed into all-reduce buffers."""
    hang_seconds: Positive = 90
    """Ranks hang if no step ends for this long, nor for ten times the length of the last one."""
    start_seconds: Positive = 1800
    """Takes the place of `hang_seconds` while ranks start, compile or wait for the store."""
