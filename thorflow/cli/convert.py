"""`thorflow models import` and `export`."""

import json
import posixpath
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import get_args

from thorflow.cli.summaries import Result
from thorflow.data.sources.classes import parse_class_names
from thorflow.data.sources.text import decode_lines
from thorflow.errors import InputError
from thorflow.models.importer import ForeignWeights, publish_weights
from thorflow.recipes.load import load_settings
from thorflow.recipes.parse import parse_assignments
from thorflow.registry.versions import ModelVersion, Registry, using_model
from thorflow.settings.hub import HubName, hub_name
from thorflow.storage.folder import Folder
from thorflow.storage.scratch import scratch_folder
from thorflow.storage.urls import absolute, locate
from thorflow.training.jobs import ExportFormat, ExportJob
from thorflow.workloads import jobs

MAX_BYTES = 2**31
_IMPORT_KEYS = ("data.preprocessing", "model.args")


def models_import(arguments: Namespace) -> Result:
    registry, overrides = (
        Registry(arguments.store, arguments.name),
        parse_assignments(arguments.set),
    )
    if other := [key for key in overrides if not key.startswith(_IMPORT_KEYS)]:
        raise InputError(
            f"An import takes only data.preprocessing settings and model.args, not {other[0]}."
        )
    if name := hub_name(arguments.url):
        given = _from_hub(name, arguments.arch, overrides)
    else:
        given = _from_file(absolute(arguments.url), arguments.arch, overrides)
    if url := arguments.classes:
        classes = parse_class_names(decode_lines(_read(url), url), url)
        given = replace(given, classes=classes, classes_origin=url)
    version = publish_weights(registry, given)
    return {
        "name": registry.name,
        "version": version.number,
        "classes": len(version.ref.classes),
        "weights_url": version.ref.weights_url,
    }


def _from_file(url: str, network: str | None, overrides: dict[str, str]) -> ForeignWeights:
    if network is None:
        raise InputError("Say which network the file holds, as in --arch resnet50.")
    settings = load_settings(None, overrides, {"model.name": network})
    return ForeignWeights(_read(url), url, settings.model, settings.data.preprocessing)


def _from_hub(name: HubName, network: str | None, overrides: dict[str, str]) -> ForeignWeights:
    given = ForeignWeights.from_hub(name)
    if network not in (None, given.network.name):
        raise InputError(f"{name} is a {given.network.name}, but --arch is {network}.")
    of_the_hub = {"data.preprocessing": given.preprocessing.model_dump(mode="json")}
    preprocessing = load_settings(None, of_the_hub, overrides).data.preprocessing
    return replace(given, preprocessing=preprocessing)


def models_export(arguments: Namespace) -> Result:
    with using_model(arguments.model, arguments.store) as version:
        return _export(version, absolute(arguments.output), arguments.batch_size)


def _export(version: ModelVersion, url: str, batch_size: int) -> Result:
    place, name = posixpath.split(url)
    kind = name.rpartition(".")[2].lower()
    if kind not in get_args(ExportFormat):
        raise InputError(f"{name} must end in .{', .'.join(get_args(ExportFormat))}.")
    folder = Folder(place)
    if name in folder.children():
        raise InputError(f"{url} exists. Remove it, or give another name.")
    with scratch_folder() as scratch:
        output = Path(scratch, f"model.{kind}")
        job = {"format": kind, "batch_size": batch_size, "output": str(output)}
        difference = jobs.export(ExportJob.model_validate({"model": version.ref, **job}))
        described = version.ref.model_dump(include={"model", "classes", "preprocessing"})
        described |= {"signature": version.ref.signature} if version.ref.signature else {}
        folder.write(f"{name}.json", json.dumps(described, indent=1).encode())
        folder.write(name, output.read_bytes())
    return {"model": str(version), "format": kind, "url": url, "difference": difference}


def _read(url: str) -> bytes:
    filesystem, path = locate(url)
    try:
        if (filesystem.size(path) or 0) > MAX_BYTES:
            raise InputError(f"{url} is larger than the limit of 2 GiB.")
        return filesystem.cat_file(path)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{url} is not a readable file.") from error
