"""Published models: immutable numbered versions, and aliases that point at them."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from thorflow.errors import CorruptError, InputError
from thorflow.records.model import ModelRecord, ModelRef, Provenance
from thorflow.records.registry import Claim
from thorflow.registry.aliases import Alias
from thorflow.registry.claims import Claims
from thorflow.registry.trained import GRAPH, model_in, stored_graph
from thorflow.settings import SAFE_NAME
from thorflow.storage.bundle import MANIFEST, SPARE_MANIFEST, Bundle, read_verified
from thorflow.storage.document import timestamp, warn_of_damage
from thorflow.storage.folder import Folder
from thorflow.storage.formats import MODEL, TRAINED
from thorflow.storage.leases import using

ALIASES = ("latest", "champion")
WEIGHTS = "weights.safetensors"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelVersion:
    bundle: Bundle[ModelRecord]

    @property
    def record(self) -> ModelRecord:
        return self.bundle.meta

    @property
    def number(self) -> int:
        return self.record.version

    @property
    def ref(self) -> ModelRef:
        return model_in(self.bundle, self.record)

    def verify(self) -> None:
        self.bundle.verify()

    def __str__(self) -> str:
        return f"{self.record.name}@{self.number}"


class Registry:
    """The versions and aliases of one name."""

    def __init__(self, store: str, name: str) -> None:
        if not re.fullmatch(SAFE_NAME, name):
            raise InputError(f"{name!r} is not a model's name.")
        self.name = name
        self.store = Folder(store)
        self.folder = self.store / "models" / name
        self.claims = Claims(self.folder)
        self.latest = Alias(self.folder / "aliases" / "latest")
        self.champion = Alias(self.folder / "aliases" / "champion")

    def publish(
        self,
        run_id: str,
        model: ModelRef,
        provenance: Provenance,
        files: Mapping[str, bytes] | None = None,
    ) -> ModelVersion:
        """Store the model under the next number, or under the one that this run already has."""
        owner = Claim(run_id=run_id, weights_sha256=model.weights_sha256)
        number = self.claims.take(owner, max(self.numbers(), default=0), self.is_pruned)
        folder = self.version_folder(number)
        bundle = MODEL.open_if_whole(folder)
        if bundle is None:
            record = ModelRecord(
                name=self.name,
                version=number,
                run_id=run_id,
                created=timestamp(),
                **dict(model.spec()),
                **dict(provenance),
            )
            own = {WEIGHTS: read_verified(model.weights_url, model.weights_sha256)}
            if model.graph:
                own[GRAPH] = stored_graph(model)
            bundle = MODEL.write(folder, {**own, **(files or {})}, record, spare=True)
        self.latest.raise_to(number, "It was published.")
        return ModelVersion(bundle)

    def numbers(self) -> list[int]:
        """Of the versions, and of those whose publishing has not ended."""
        names = (self.folder / "versions").children()
        return sorted(int(name) for name in names if name.isdecimal())

    def is_pruned(self, number: int) -> bool:
        return number in self.champion.state().pruned

    def version_folder(self, number: int) -> Folder:
        return self.folder / "versions" / str(number)

    def find(self, number: int | None) -> ModelVersion | None:
        bundle = MODEL.open(self.version_folder(number)) if number else None
        return ModelVersion(bundle) if bundle else None

    def find_if_readable(self, number: int | None) -> ModelVersion | None:
        try:
            return _open_version(self.version_folder(number)) if number else None
        except CorruptError as error:
            warn_of_damage(str(error))
            return None

    def version(self, number: int) -> ModelVersion:
        if version := _open_version(self.version_folder(number)):
            return version
        raise self.absent(str(number))

    def restored(self, number: int) -> ModelVersion:
        """With sound weights and graph, which are put back from its run if need be."""
        version = self.version(number)
        if self._restore(version, WEIGHTS):
            log.warning("The weights of %s were damaged, and are restored from its run.", version)
        if GRAPH in version.bundle.files and self._restore(version, GRAPH):
            log.warning("The graph of %s was damaged, and is restored from its run.", version)
        return version

    def _restore(self, version: ModelVersion, name: str) -> bool:
        """Whether the file was damaged."""
        bundle = version.bundle
        try:
            bundle.read(name)
        except CorruptError:
            run = self.store / "runs" / self.name / version.record.run_id
            trained = TRAINED.open_if_whole(run / "trained")
            if trained is None or trained.files.get(name) != bundle.files[name]:
                raise
            bundle.folder.write(bundle.url(name).rpartition("/")[2], trained.read(name))
            return True
        return False

    def resolve(self, selector: str) -> ModelVersion:
        if re.fullmatch(r"[0-9]{1,9}", selector):
            return self.version(int(selector))
        if selector not in ALIASES:
            raise InputError(
                f"In {self.name}@{selector}, what follows @ must be latest, champion or a number."
            )
        number = getattr(self, selector).version()
        if number is None:
            raise self.absent(selector)
        return self.version(number)

    def absent(self, selector: str) -> InputError:
        if selector.isdecimal() and self.is_pruned(int(selector)):
            hint = "It was pruned."
        elif latest := self.latest.version():
            hint = f"Its latest version is {latest}."
        elif names := model_names(self.store.url):
            hint = f"The store has: {', '.join(names)}."
        else:
            hint = "That store has no models. Is it the right one?"
        return InputError(f"There is no {self.name}@{selector} in {self.store.url}. {hint}")


def _open_version(folder: Folder) -> ModelVersion | None:
    try:
        bundle = MODEL.open(folder)
    except CorruptError as error:
        if (bundle := MODEL.open(folder, SPARE_MANIFEST)) is None:
            raise
        warn_of_damage(str(error))
    return ModelVersion(bundle) if bundle else None


def model_names(store: str) -> list[str]:
    return [name for name in (Folder(store) / "models").children() if re.fullmatch(SAFE_NAME, name)]


def resolve_model(model: str, store: str) -> ModelVersion:
    """NAME@ALIAS, NAME@VERSION, or the URL of a version's folder, manifest or weights."""
    name, at, selector = model.partition("@")
    if at and re.fullmatch(SAFE_NAME, name) and "/" not in selector:
        return Registry(store, name).resolve(selector)
    folder = Folder(model)
    if folder.url.endswith((f"/{MANIFEST}", ".safetensors")):
        if not folder.filesystem.exists(folder.path):
            raise InputError(f"The model {folder.url} does not exist.")
        folder = Folder(folder.url.rpartition("/")[0])
    its_store = re.sub(r"/models/[^/]+/versions/[0-9]+$", "", folder.url)
    version = _open_version(Folder(folder.url, its_store))
    if version is None:
        raise InputError(
            f"{model} is not a published model. "
            "Give NAME@latest, NAME@champion, NAME@VERSION, or the URL of a version."
        )
    return version


@contextlib.contextmanager
def using_model(model: str, store: str) -> Iterator[ModelVersion]:
    """The same, and no prune removes the version until the block ends."""
    while True:
        version = resolve_model(model, store)
        folder = version.bundle.folder
        if folder.store == folder.url:  # A copy outside any store.
            yield version
            return
        with using(Folder(folder.store), version=str(version)):
            if MANIFEST in folder.children():
                yield version
                return
