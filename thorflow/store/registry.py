"""Published models: immutable numbered versions, and aliases that point at them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from thorflow.distributed.jobs import ModelRef
from thorflow.errors import InputError
from thorflow.settings import SAFE_NAME
from thorflow.store.bundle import MANIFEST, Bundle, open_bundle, read_verified, write_bundle
from thorflow.store.document import Format
from thorflow.store.entries import Entries
from thorflow.store.folder import Folder

ALIASES = ("latest", "champion")
_KIND, _VERSION = "model", 1
_WEIGHTS = "weights.safetensors"
_CLAIM = Format("version-claim", 1)
_ALIAS_MOVE = Format("alias-move", 1)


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
        )

    def __str__(self) -> str:
        return f"{self.meta['name']}@{self.number}"


@dataclass(frozen=True)
class AliasState:
    moves: int
    version: int | None


class Registry:
    """The versions and aliases of one name."""

    def __init__(self, store: str, name: str) -> None:
        self._name = name
        self._store = Folder(store)
        self._folder = self._store / "models" / name

    def publish(self, run_id: str, model: ModelRef, record: Mapping[str, Any]) -> ModelVersion:
        """Store the model under the next number, or under the one that this run already has."""
        number = self._claim({"run_id": run_id, "weights_sha256": model.weights_sha256})
        folder = self._folder / "versions" / str(number)
        bundle = open_bundle(folder, _KIND, _VERSION)
        if bundle is None:
            meta = {
                "name": self._name,
                "version": number,
                "run_id": run_id,
                "created": _now(),
                **model.model_dump(include={"model", "classes", "preprocessing"}),
                **record,
            }
            weights = read_verified(model.weights_url, model.weights_sha256)
            bundle = write_bundle(folder, _KIND, _VERSION, {_WEIGHTS: weights}, meta)
        while ((latest := self.alias("latest")).version or 0) < number:
            self.move_alias("latest", latest, number, "It was published.")
        return ModelVersion(bundle)

    def version(self, number: int) -> ModelVersion:
        bundle = open_bundle(self._folder / "versions" / str(number), _KIND, _VERSION)
        if bundle is None:
            raise self._absent(str(number))
        return ModelVersion(bundle)

    def alias(self, alias: str) -> AliasState:
        moves = self._moves(alias)
        last = max(moves.numbers(), default=0)
        return AliasState(last, moves.read(last)["version"] if last else None)

    def move_alias(self, alias: str, seen: AliasState, version: int, reason: str) -> bool:
        """False if the alias has moved since it was `seen`."""
        move = {"version": version, "reason": reason, "by": "flow", "time": _now()}
        return self._moves(alias).create(seen.moves + 1, move)

    def resolve(self, selector: str) -> ModelVersion:
        if re.fullmatch(r"[0-9]{1,9}", selector):
            return self.version(int(selector))
        if selector not in ALIASES:
            raise InputError(
                f"In {self._name}@{selector}, what follows @ must be latest, champion or a number."
            )
        number = self.alias(selector).version
        if number is None:
            raise self._absent(selector)
        return self.version(number)

    def _claim(self, owner: dict[str, str]) -> int:
        claims = Entries(self._folder / "claims", _CLAIM)
        while True:
            numbers = claims.numbers()
            for number in reversed(numbers):
                if claims.read(number) == owner:
                    return number
            number = max(numbers, default=0) + 1
            if claims.create(number, owner):
                return number

    def _moves(self, alias: str) -> Entries:
        return Entries(self._folder / "aliases" / alias, _ALIAS_MOVE)

    def _absent(self, selector: str) -> InputError:
        if latest := self.alias("latest").version:
            hint = f"Its latest version is {latest}."
        elif names := (self._store / "models").children():
            hint = f"The store has: {', '.join(names)}."
        else:
            hint = "That store has no models. Is it the right one?"
        return InputError(f"There is no {self._name}@{selector} in {self._store.url}. {hint}")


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


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
