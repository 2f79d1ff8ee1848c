"""`thorflow models import` and `export`."""

import io
import json
import logging
import posixpath
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from thorflow.cli.moving import moving
from thorflow.cli.summaries import Result
from thorflow.data.delimited import decoded_lines
from thorflow.data.ledger import Ledger
from thorflow.data.readers.class_names import parse_class_names
from thorflow.errors import InputError
from thorflow.models.description import describe, described_in_json, described_in_weights
from thorflow.models.importer import ForeignWeights, publish_weights
from thorflow.recipes.load import load_settings
from thorflow.recipes.parse import parse_assignments
from thorflow.records.model import ModelSpec
from thorflow.registry.versions import ModelVersion, Registry, using_model
from thorflow.settings.code import names_function
from thorflow.settings.hub import HubName, hub_name
from thorflow.storage.folder import Folder
from thorflow.storage.scratch import scratch_folder
from thorflow.storage.urls import absolute, locate
from thorflow.training.jobs import ExportFormat, ExportJob
from thorflow.workloads import jobs
from thorflow.workloads.catalog import workload_named

MAX_BYTES = 2**31
_IMPORT_KEYS = ("data.preprocessing", "model.args")

log = logging.getLogger(__name__)


def models_import(arguments: Namespace) -> Result:
    registry = Registry(arguments.store, arguments.name)
    overrides = parse_assignments(arguments.set)
    if other := [key for key in overrides if not key.startswith(_IMPORT_KEYS)]:
        raise InputError(
            f"An import takes only data.preprocessing settings and model.args, not {other[0]}."
        )
    if name := hub_name(arguments.url):
        given = _from_hub(name, arguments.arch, overrides)
    else:
        given = _from_file(absolute(arguments.url), arguments.arch, overrides)
    if url := arguments.classes:
        ledger = Ledger(url)
        classes = parse_class_names(decoded_lines(io.BytesIO(_read(url)), url), url, ledger)
        for entry in ledger.unused:
            log.warning("%s: %s.", entry.path, entry.reason)
        given = given.with_classes(classes, url)
    with moving(arguments.store, [registry.name]):
        version = publish_weights(registry, given)
    return {
        "name": registry.name,
        "version": version.number,
        "classes": len(version.ref.classes),
        "weights_url": version.ref.weights_url,
    }


def _from_file(url: str, network: str | None, overrides: dict[str, str]) -> ForeignWeights:
    data = _read(url)
    described = described_in_weights(data, url) or _described_beside(url)
    name = _network_name(url, network, described)
    # The default optimizer's way to start says nothing of these weights.
    overrides = {"model.zero_init_residual": "false"} | overrides
    if described is None:
        settings = load_settings(None, overrides, {"model.name": name})
        return ForeignWeights(data, url, settings.model, settings.data.preprocessing)
    log.info("Taking the classes, the preprocessing and any calibration from Thorflow's export.")
    settings = load_settings(None, _settings_in(described, name), overrides, {"model.name": name})
    preprocessing = settings.data.preprocessing
    return ForeignWeights(
        data,
        url,
        settings.model,
        preprocessing,
        described.classes,
        url,
        described.calibration,
        described.workload,
    )


def _described_beside(url: str) -> ModelSpec | None:
    """A checkpoint has no room for a description of its own."""
    filesystem, path = locate(f"{url}.json")
    if not (url.lower().endswith(".ckpt") and filesystem.isfile(path)):
        return None
    return described_in_json(_read(f"{url}.json"), f"{url}.json")


def _network_name(url: str, given: str | None, described: ModelSpec | None) -> str:
    """Code runs only if the user names it, never because a file does."""
    built_in = described and not names_function(described.model.name)
    held = described.model.name if described and built_in else None
    if held and given and given != held and not names_function(given):
        raise InputError(f"{url} holds a {held}, but --arch is {given}.")
    if name := given or held:
        return name
    example = "mine.py:build" if described else "resnet50"
    raise InputError(f"Say which network the file holds, as in --arch {example}.")


def _settings_in(described: ModelSpec, name: str) -> dict[str, Any]:
    """Those that decide what the network computes."""
    network = described.model.model_dump()
    keys = ["outputs"] if network["outputs"] != 1 else []
    if not names_function(name):
        keys += ["shortcut", "batch_norm_epsilon"]
    elif name.rpartition(":")[2] == network["name"].rpartition(":")[2]:
        keys += ["args"]
    preprocessing = described.image_input.model_dump(mode="json")
    return {"data.preprocessing": preprocessing, "model": {key: network[key] for key in keys}}


def _from_hub(name: HubName, network: str | None, overrides: dict[str, str]) -> ForeignWeights:
    given = ForeignWeights.from_hub(name)
    if network not in (None, given.network.name):
        raise InputError(f"{name} is a {given.network.name}, but --arch is {network}.")
    of_the_hub = {"data.preprocessing": given.preprocessing.model_dump(mode="json")}
    preprocessing = load_settings(None, of_the_hub, overrides).data.preprocessing
    return replace(given, preprocessing=preprocessing)


def models_export(arguments: Namespace) -> Result:
    with using_model(arguments.model, arguments.store) as version:
        return _export(version, absolute(arguments.output), arguments)


def _export(version: ModelVersion, url: str, arguments: Namespace) -> Result:
    place, name = posixpath.split(url)
    kind = name.rpartition(".")[2].lower()
    if kind not in get_args(ExportFormat):
        raise InputError(f"{name} must end in .{', .'.join(get_args(ExportFormat))}.")
    if arguments.int8 and kind != "onnx":
        raise InputError(f"--int8 is for .onnx, not .{kind}.")
    result: Result = {"model": str(version), "format": kind, "url": url}
    folder = Folder(place)
    if name in folder.children():
        raise InputError(f"{url} exists. Remove it, or give another name.")
    with scratch_folder() as scratch:
        output = Path(scratch, f"model.{kind}")
        job = {"format": kind, "batch_size": arguments.batch_size, "output": str(output)}
        difference = jobs.export(ExportJob.model_validate({"model": version.ref, **job}))
        exported: ModelSpec = version.ref
        if (changed := Path(f"{output}.json")).exists():
            exported = ModelSpec.model_validate_json(changed.read_bytes())
        if arguments.int8:
            result["int8"] = _quantized(version, exported, output, arguments.tolerance)
        folder.write(f"{name}.json", json.dumps(describe(exported), indent=1).encode())
        folder.write(name, output.read_bytes())
    if (rest := exported.calibration) and (rest.scale != 1 or any(rest.offsets)):
        log.warning(
            "The network has no last layer that can take its calibration. Multiply its logits by "
            "the `scale` in %s.json, and add the `offsets`.",
            name,
        )
    return result | {"difference": difference}


def _quantized(version: ModelVersion, exported: ModelSpec, file: Path, tolerance: float) -> Result:
    workload = workload_named(exported.workload)
    found = workload.quantize(version, exported, file)
    metric = workload.measure_by(found.metric).metric
    before, after = found.scores
    loss = before - after if metric.higher_is_better else after - before
    cost = (
        f"{metric.title} goes from {metric.show(before)} to {metric.show(after)} on "
        f"{found.samples:,} validation images"
    )
    if not loss <= tolerance * (before if metric.has_unit else 1):
        raise InputError(
            f"In int8, {cost}, which is past --tolerance {tolerance:g}. Nothing was written."
        )
    return found.model_dump() | {"cost": cost}


def _read(url: str) -> bytes:
    filesystem, path = locate(url)
    try:
        if (filesystem.size(path) or 0) > MAX_BYTES:
            raise InputError(f"{url} is larger than the limit of 2 GiB.")
        return filesystem.cat_file(path)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{url} is not a readable file.") from error
