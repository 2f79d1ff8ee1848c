"""A model's ONNX graph without its weights. It is traced once, and then found in the cache."""

import contextlib
import logging
import pkgutil
import sys

from onnx import GraphProto

from thorflow.cluster.calls import call
from thorflow.cluster.plan import ClusterPlan
from thorflow.errors import CorruptError, InputError, ThorflowError
from thorflow.models.family import Weights
from thorflow.models.faster_rcnn.design import DetectorShape
from thorflow.models.onnx.builder import OUTPUT
from thorflow.records.model import ModelRef
from thorflow.records.record import Record
from thorflow.registry.versions import ModelVersion
from thorflow.settings import Section
from thorflow.storage.bundle import BundleFormat
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.provenance import this_code
from thorflow.storage.scratch import scratch_folder
from thorflow.storage.user_cache import cache_root

PUBLISHED = "graph.onnx"
_TRACE = "thorflow.models.onnx.tracing:trace_json"
_PROBLEM = "problem.txt"
_CACHED = BundleFormat("onnx-graph", Record)

log = logging.getLogger(__name__)


class NotExportable(InputError):
    """The graph has something that can't be said in ONNX."""


class TraceJob(Section):
    model: ModelRef
    size: tuple[int, int]
    detector: DetectorShape | None
    output: str


def onnx_graph(
    model: ModelRef, weights: Weights, size: tuple[int, int], detector: DetectorShape | None = None
) -> GraphProto:
    """For any number of channels-first images of that height and width, or a detector's for one."""
    network = model.graph.sha256 if model.graph else model.model.model_dump(exclude={"outputs"})
    boxes = detector and [detector.model_dump(), len(model.classes)]
    key = digest([network, sorted(weights), size, boxes, this_code().sha256])
    entry = Folder(str(cache_root() / "onnx" / key))
    files = {}
    with contextlib.suppress(OSError, ThorflowError):
        if bundle := _CACHED.open(entry):
            files = {name: bundle.read(name) for name in bundle.files}
    if not files:
        files = _traced(model, size, detector)
        with contextlib.suppress(OSError, ThorflowError):  # Without a cache it is only slower.
            _CACHED.write(entry, files, Record())
    if _PROBLEM in files:
        raise NotExportable(files[_PROBLEM].decode())
    return GraphProto.FromString(files[PUBLISHED])


def published_graph(version: ModelVersion) -> GraphProto | None:
    """The one that a run has traced, so that its version can be served without MindSpore."""
    if PUBLISHED not in version.bundle.files:
        return None
    try:
        graph = GraphProto.FromString(version.bundle.read(PUBLISHED))
    except CorruptError as error:
        log.warning("%s", error)
        return None
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    names_files = any(each.t.external_data or each.HasField("g") for each in attributes)
    has_weights = graph.initializer or graph.sparse_initializer
    # An older detector was published with only its backbone, and is traced again.
    is_whole = [output.name for output in graph.output] == [OUTPUT]
    return graph if is_whole and not (names_files or has_weights) else None


def _traced(
    model: ModelRef, size: tuple[int, int], detector: DetectorShape | None
) -> dict[str, bytes]:
    log.info("Tracing the network. This happens once for each kind of network.")
    with scratch_folder() as scratch:
        file = scratch / PUBLISHED
        job = TraceJob(model=model, size=size, detector=detector, output=str(file))
        if "mindspore" in sys.modules:
            problem = pkgutil.resolve_name(_TRACE)(job.model_dump())
        else:
            (problem,) = call(ClusterPlan(device="CPU", ranks=1), _TRACE, job.model_dump())
        return {_PROBLEM: problem.encode()} if problem else {PUBLISHED: file.read_bytes()}
