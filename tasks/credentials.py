"""Puts a Prefect block's credentials in the environment, where fsspec and the ranks find them."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import fsspec
from prefect import get_client
from prefect.exceptions import ObjectNotFound

from thorflow.errors import InputError
from thorflow.settings import BLOCK_NAME


@contextlib.contextmanager
def credentials_of(block: str | None) -> Iterator[None]:
    variables = _read(block) if block else {}
    before = {name: os.environ.get(name) for name in variables}
    _set(variables)
    try:
        yield
    finally:
        _set(before)


def _set(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if variables:  # A file system that exists has read the environment already.
        for file_system in fsspec.registry.values():
            file_system.clear_instance_cache()


def _read(block: str) -> dict[str, str | None]:
    if not re.fullmatch(BLOCK_NAME, block):  # What was typed may be the secret itself.
        raise InputError("credentials must name a block: secret/NAME or aws-credentials/NAME.")
    kind, name = block.split("/")
    try:
        with get_client(sync_client=True) as client:
            data = client.read_block_document_by_name(name, kind, include_secrets=True).data
    except ObjectNotFound as error:
        raise InputError(f"credentials names {block}, but Prefect has no such block.") from error
    given = _from_secret(block, data["value"]) if kind == "secret" else _from_aws(data)
    # A token from the worker's environment belongs to other keys.
    return {"AWS_SESSION_TOKEN": None, **given} if "AWS_ACCESS_KEY_ID" in given else given


def _from_secret(block: str, value: Any) -> dict[str, str | None]:
    with contextlib.suppress(TypeError, ValueError):
        value = json.loads(value)  # The UI stores what was typed as text.
    if not isinstance(value, dict) or not all(
        re.fullmatch(r"[A-Za-z_]\w*", name) and isinstance(text, str)
        for name, text in value.items()
    ):
        raise InputError(
            f"The block {block} must hold environment variables as a JSON object of texts, "
            'such as {"AWS_ACCESS_KEY_ID": "…", "AWS_SECRET_ACCESS_KEY": "…"}.'
        )
    return value


def _from_aws(data: dict[str, Any]) -> dict[str, str | None]:
    given = {
        "AWS_ACCESS_KEY_ID": data.get("aws_access_key_id"),
        "AWS_SECRET_ACCESS_KEY": data.get("aws_secret_access_key"),
        "AWS_SESSION_TOKEN": data.get("aws_session_token"),
        "AWS_PROFILE": data.get("profile_name"),
        "AWS_DEFAULT_REGION": data.get("region_name"),
        "AWS_ENDPOINT_URL": (data.get("aws_client_parameters") or {}).get("endpoint_url"),
    }
    return {name: value for name, value in given.items() if value}
