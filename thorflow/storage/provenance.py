"""Which code and packages made a model."""

import json
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

from thorflow.records.model import Code
from thorflow.storage.document import digest, sha256

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("mindspore", "prefect", "numpy", "pillow", "safetensors", "fsspec", "pydantic")


def this_code() -> Code:
    return Code(version=metadata.version("thorflow"), commit=_commit(), sha256=_source_digest())


def provenance() -> dict[str, Any]:
    return {
        "code": this_code().model_dump(),
        "packages": {
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in _LIBRARIES},
        },
    }


def _source_digest() -> str:
    """Tells apart what a commit can't: edited files, and wheels."""
    # The flows and tasks are behind links, which `rglob` alone would not follow.
    files = [*_PACKAGE.glob("*"), *(file for top in _PACKAGE.iterdir() for file in top.rglob("*"))]
    return digest(
        {
            str(file.relative_to(_PACKAGE)): sha256(file.read_bytes())
            for file in files
            if file.suffix in (".py", ".cpp", ".h")
        }
    )


def _commit() -> str | None:
    if not (_PACKAGE.parent / ".git").exists():
        origin = metadata.distribution("thorflow").read_text("direct_url.json") or "{}"
        return json.loads(origin).get("vcs_info", {}).get("commit_id")
    try:
        command = ["git", "-C", str(_PACKAGE.parent), "rev-parse", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
