"""Published models: immutable numbered versions, and aliases that point at them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from thorflow.distributed.jobs import Evaluation, ModelRef
from thorflow.errors import InputError
from thorflow.registry.aliases import Alias
from thorflow.settings import SAFE_NAME
from thorflow.storage.bundle import MANIFEST, Bundle, open_bundle, read_verified, write_bundle
from thorflow.storage.document import Format, timestamp
from thorflow.storage.entries import Entries
from thorflow.storage.folder import Folder

ALIASES = ("latest", "champion")
_KIND, _VERSION = "model", 1
_WEIGHTS = "weights.safetensors"
_CLAIM = Format("version-claim", 1)


@dataclass(frozen=True)
class ModelVersion:
    bundle: Bundle

    @property
    def meta(self) -> Mapping[str, Any]:
        return self.bundle.meta

    @property
    def number(self) -> int:
        return self.meta["version"]

    @property
    def ref(self) -> ModelRef:
        return ModelRef(
            weights_url=self.bundle.url(_WEIGHTS),
            weights_sha256=self.bundle.sha256(_WEIGHTS),
            model=self.meta["model"],
            classes=self.meta["classes"],
            preprocessing=self.meta["preprocessing"],
            columns=self.meta["columns"],
        )

    @property
    def scores(self) -> Evaluation:
        return Evaluation.model_validate(self.meta["metrics"])

    def verify(self) -> None:
        """Raises CorruptError unless each file is there and agrees with its checksum."""
        for name in self.bundle.files:
            self.bundle.read(name)

    def __str__(self) -> str:
        return f"{self.meta['name']}@{self.number}"


class Registry:
    """The versions and aliases of one name."""

    def __init__(self, store: str, name: str) -> None:
        if not re.fullmatch(SAFE_NAME, name):
            raise InputError(f"{name!r} is not a model's name.")
        self.name = name
        self._store = Folder(store)
        self._folder = self._store / "models" / name
        self.latest = Alias(self._folder / "aliases" / "latest")
        self.champion = Alias(self._folder / "aliases" / "champion")

    def publish(self, run_id: str, model: ModelRef, record: Mapping[str, Any]) -> ModelVersion:
        """Store the model under the next number, or under the one that this run already has."""
        number = self._claim({"run_id": run_id, "weights_sha256": model.weights_sha256})
        folder = self.version_folder(number)
        bundle = open_bundle(folder, _KIND, _VERSION)
        if bundle is None:
            meta = {
                "name": self.name,
                "version": number,
                "run_id": run_id,
                "created": timestamp(),
                **model.model_dump(include={"model", "classes", "preprocessing", "columns"}),
                **record,
            }
            weights = read_verified(model.weights_url, model.weights_sha256)
            bundle = write_bundle(folder, _KIND, _VERSION, {_WEIGHTS: weights}, meta)
        self.latest.raise_to(number, "It was published.")
        return ModelVersion(bundle)

    def numbers(self) -> list[int]:
        """Of the versions, and of those whose publishing has not ended."""
        names = (self._folder / "versions").children()
        return sorted(int(name) for name in names if name.isdecimal())

    def version_folder(self, number: int) -> Folder:
        return self._folder / "versions" / str(number)

    def find(self, number: int | None) -> ModelVersion | None:
        bundle = open_bundle(self.version_folder(number), _KIND, _VERSION) if number else None
        return ModelVersion(bundle) if bundle else None

    def version(self, number: int) -> ModelVersion:
        if version := self.find(number):
            return version
        raise self.absent(str(number))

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

    def _claim(self, owner: dict[str, str]) -> int:
        claims = Entries(self._folder / "claims", _CLAIM)
        while True:
            numbers = claims.numbers()
            own = next((n for n in reversed(numbers) if claims.read(n) == owner), None)
            if own and own not in self.champion.history().pruned:
                return own
            number = max(numbers, default=0) + 1
            if claims.create(number, owner):
                return number

    def absent(self, selector: str) -> InputError:
        if selector.isdecimal() and int(selector) in self.champion.history().pruned:
            hint = "It was pruned."
        elif latest := self.latest.version():
            hint = f"Its latest version is {latest}."
        elif names := model_names(self._store.url):
            hint = f"The store has: {', '.join(names)}."
        else:
            hint = "That store has no models. Is it the right one?"
        return InputError(f"There is no {self.name}@{selector} in {self._store.url}. {hint}")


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
    bundle = open_bundle(folder, _KIND, _VERSION)
    if bundle is None:
        raise InputError(
            f"{model} is not a published model. "
            "Give NAME@latest, NAME@champion, NAME@VERSION, or the URL of a version."
        )
    return ModelVersion(bundle)
