"""Publishes weights from elsewhere as a version. A rank checks them, so this needs no MindSpore."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from thorflow.cluster.calls import call
from thorflow.cluster.plan import ClusterPlan
from thorflow.errors import CorruptError, InputError
from thorflow.models import hub
from thorflow.models.import_job import ImportJob
from thorflow.records.calibration import Calibration
from thorflow.records.model import ModelRef, Provenance, StoredFile
from thorflow.registry.versions import ModelVersion, Registry
from thorflow.settings import ModelSettings, Preprocessing, Settings
from thorflow.settings.hub import HubName
from thorflow.storage.document import digest, sha256
from thorflow.storage.leases import using
from thorflow.storage.provenance import provenance
from thorflow.storage.scratch import scratch_folder
from thorflow.storage.user_source import Sources, sources_of

_IMPORT = "thorflow.models.importing:import_weights_json"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ForeignWeights:
    data: bytes
    origin: str
    network: ModelSettings
    preprocessing: Preprocessing
    classes: tuple[str, ...] = ()
    classes_origin: str = ""
    calibration: Calibration | None = None
    workload: str = "classification"

    def with_classes(self, classes: tuple[str, ...], origin: str) -> "ForeignWeights":
        renamed = replace(self, classes=classes, classes_origin=origin)
        if len(classes) == len(self.classes):
            return renamed
        network = self.network.model_copy(update={"outputs": None})
        return replace(renamed, network=network, calibration=None)

    @classmethod
    def from_hub(cls, name: HubName) -> "ForeignWeights":
        model = hub.download(name)
        origin = str(model.name)
        network = ModelSettings(name=model.network)
        data = model.weights.read_bytes()
        return cls(data, origin, network, model.preprocessing, model.classes, origin)


def fetch_once(name: HubName, store: str) -> ModelVersion:
    """The store's copy. Only the first call needs the hub, or one that finds the copy damaged."""
    registry = Registry(store, name.stored_as)
    number = registry.latest.version()
    try:
        if number:
            return registry.restored(number)
    except (CorruptError, InputError) as error:
        log.warning("The store's copy of %s is lost. %s", name, error)
    log.info("Fetching %s into the store. This happens once.", name)
    return publish_weights(registry, ForeignWeights.from_hub(name), replacing=number)


def publish_weights(
    registry: Registry, given: ForeignWeights, replacing: int | None = None
) -> ModelVersion:
    """The same import again finds its version, unless it is `replacing` that."""
    if given.data.startswith((b"PK\x03\x04", b"\x80\x02\x8a")):
        raise InputError(
            f"{given.origin} is a PyTorch pickle, which can run code. Save it as safetensors."
        )
    sources = sources_of(Settings(model=given.network))
    origin = StoredFile(url=given.origin, sha256=sha256(given.data))
    how = Provenance(imported=origin, sources=sources, **provenance())
    with scratch_folder() as scratch:
        model = _converted(given, scratch)
        identity = _identity(model, sources)
        for number in () if replacing else registry.numbers():
            version = registry.find_if_readable(number)
            if (
                version
                and version.record.imported
                and _identity(version.ref, version.record.sources) == identity
            ):
                return version
        run_id = f"import-{identity[:16]}"
        with using(registry.store):
            return registry.publish(f"{run_id}-{replacing}" if replacing else run_id, model, how)


def _converted(given: ForeignWeights, scratch: Path) -> ModelRef:
    network = given.network
    weights = scratch / "weights"
    graph = scratch / "graph"
    file = scratch / ("given.ckpt" if given.origin.lower().endswith(".ckpt") else "given")
    file.write_bytes(given.data)
    job = ImportJob(
        file=str(file),
        origin=given.origin,
        model=network,
        image_size=given.preprocessing.size,
        output=str(weights),
        graph_output=str(graph),
    )
    outputs = call(ClusterPlan(device="CPU", ranks=1), _IMPORT, job.model_dump())[0]
    classes = given.classes or tuple(map(str, range(outputs)))
    # MindSpore's ImageNet models have one spare output, and an export says if it has some.
    has_spare = (outputs, len(classes)) == (1001, 1000) or len(classes) < outputs == network.outputs
    if outputs != len(classes) and not has_spare:
        raise InputError(
            f"{given.classes_origin} names {len(classes)} classes, but the model has {outputs}."
        )
    return ModelRef(
        weights_url=str(weights),
        weights_sha256=sha256(weights.read_bytes()),
        graph=_stored(graph) if network.is_own else None,
        model=network.model_copy(update={"outputs": outputs}),
        classes=classes,
        preprocessing=given.preprocessing,
        calibration=given.calibration,
        workload=given.workload,
    )


def _stored(file: Path) -> StoredFile:
    return StoredFile(url=str(file), sha256=sha256(file.read_bytes()))


def _identity(model: ModelRef, sources: Sources) -> str:
    return digest([model.weights_sha256, model.spec().model_dump(mode="json"), sources])
