"""`thorflow models import` and `export`."""

import json
import posixpath
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

from pydantic_core import to_json

from thorflow.cli.summaries import Result
from thorflow.cluster.calls import call
from thorflow.data.sources.classes import parse_class_names
from thorflow.data.sources.text import decode_lines
from thorflow.errors import InputError
from thorflow.models.import_job import ImportJob
from thorflow.recipes.load import load_settings
from thorflow.recipes.parse import parse_assignments
from thorflow.records.model import ModelRef, Provenance, StoredFile
from thorflow.registry.versions import ModelVersion, Registry, using_model
from thorflow.settings import Settings
from thorflow.storage.document import sha256
from thorflow.storage.folder import Folder
from thorflow.storage.leases import using
from thorflow.storage.provenance import provenance
from thorflow.storage.scratch import scratch_folder
from thorflow.storage.urls import absolute, locate
from thorflow.storage.user_source import Sources, sources_of
from thorflow.training.jobs import ExportFormat, ExportJob
from thorflow.workloads import jobs

MAX_BYTES = 2**31
_IDENTIFYING = {"model", "classes", "preprocessing", "columns"}
_IMPORT_KEYS = ("data.preprocessing", "model.args")
_IMPORT_RESNET = "thorflow.models.resnet.importing:import_weights_json"
_IMPORT_OWN = "thorflow.models.own.importing:import_weights_json"


def models_import(arguments: Namespace) -> Result:
    registry, origin = Registry(arguments.store, arguments.name), absolute(arguments.url)
    settings = _import_settings(arguments.arch, parse_assignments(arguments.set))
    network, preprocessing, sources = (
        settings.model,
        settings.data.preprocessing,
        sources_of(settings),
    )
    classes: tuple[str, ...] = ()
    if url := arguments.classes:
        classes = parse_class_names(decode_lines(_read(url), url), url)
    data = _read(origin)
    if data.startswith((b"PK\x03\x04", b"\x80\x02\x8a")):
        raise InputError(
            f"{origin} is a PyTorch pickle, which can run code. Save it as safetensors."
        )
    with scratch_folder() as scratch:
        file = Path(scratch, "given.ckpt" if origin.lower().endswith(".ckpt") else "given")
        file.write_bytes(data)
        output, graph = f"{scratch}/weights", f"{scratch}/graph"
        job = ImportJob(
            file=str(file),
            origin=origin,
            model=network,
            image_size=preprocessing.size,
            output=output,
            graph_output=graph,
        )
        function = _IMPORT_OWN if network.is_own else _IMPORT_RESNET
        outputs = call(jobs.ONE_CPU, function, job.model_dump())[0]
        classes = classes or tuple(map(str, range(outputs)))
        # MindSpore's ImageNet models have one spare output.
        if outputs != len(classes) and (outputs, len(classes)) != (1001, 1000):
            raise InputError(f"{url} names {len(classes)} classes, but the model has {outputs}.")
        model = ModelRef(
            weights_url=output,
            weights_sha256=sha256(Path(output).read_bytes()),
            graph=StoredFile(url=graph, sha256=sha256(_read(graph))) if network.is_own else None,
            model=network.model_copy(update={"outputs": outputs}),
            classes=classes,
            preprocessing=preprocessing,
        )
        given = StoredFile(url=origin, sha256=sha256(data))
        how = Provenance(imported=given, sources=sources, **provenance())
        # The same import again finds its version, and one with other classes gets a new one.
        run_id = f"import-{sha256(_identity(model, sources).encode())[:16]}"
        with using(registry.store):
            version = registry.publish(run_id, model, how)
    return {
        "name": registry.name,
        "version": version.number,
        "classes": len(classes),
        "weights_url": version.ref.weights_url,
    }


def _import_settings(architecture: str, overrides: dict[str, str]) -> Settings:
    if other := [key for key in overrides if not key.startswith(_IMPORT_KEYS)]:
        raise InputError(
            f"An import takes only data.preprocessing settings and model.args, not {other[0]}."
        )
    return load_settings(None, overrides, {"model.name": architecture})


def models_export(arguments: Namespace) -> Result:
    with using_model(arguments.model, arguments.store) as version:
        return _export(version, absolute(arguments.output), arguments.batch_size)


def _export(version: ModelVersion, url: str, batch_size: int) -> Result:
    place, name = posixpath.split(url)
    kind = name.rpartition(".")[2].lower()
    if kind not in get_args(ExportFormat):
        raise InputError(f"{name} must end in .{', .'.join(get_args(ExportFormat))}.")
    if kind == "onnx" and not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("ONNX needs two more packages: pip install 'onnx<1.19' onnxruntime")
    folder = Folder(place)
    if name in folder.children():
        raise InputError(f"{url} exists. Remove it, or give another name.")
    with scratch_folder() as scratch:
        output = Path(scratch, f"model.{kind}")
        job = {"format": kind, "batch_size": batch_size, "output": str(output)}
        difference = jobs.export(ExportJob.model_validate({"model": version.ref, **job}))
        described = version.ref.model_dump(include={"model", "classes", "preprocessing"})
        folder.write(f"{name}.json", json.dumps(described, indent=1).encode())
        folder.write(name, output.read_bytes())
    return {"model": str(version), "format": kind, "url": url, "difference": difference}


def _identity(model: ModelRef, sources: Sources) -> str:
    """Spelled as it always was, or an import from an earlier release would not be recognised."""
    described = {"weights_sha256": model.weights_sha256, **model.model_dump(include=_IDENTIFYING)}
    if sources:
        described["sources"] = sources
    else:
        del described["model"]["args"]
    return to_json(described).decode()


def _read(url: str) -> bytes:
    filesystem, path = locate(url)
    try:
        if (filesystem.size(path) or 0) > MAX_BYTES:
            raise InputError(f"{url} is larger than the limit of 2 GiB.")
        return filesystem.cat_file(path)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{url} is not a readable file.") from error
