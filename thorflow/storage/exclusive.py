"""Which stores can create a file for just one of several writers.

That is told by what a file system implements. fsspec's generic `pipe_file` looks first and then
writes, which passes any test but a race.
"""

import os
from urllib.parse import urlsplit

from fsspec import AbstractFileSystem

SINGLE_WRITER_VARIABLE = "THORFLOW_SINGLE_WRITER"
REMEDY = (
    f"Set {SINGLE_WRITER_VARIABLE}=1 for every command, so that runs take turns through Prefect."
)

# By a hard link, a dictionary, If-None-Match, a generation of 0, and a condition on the blob.
_EXCLUSIVE = {"file", "memory", "s3", "gs", "abfs"}
# Huawei documents no conditional PUT, and says that of two writers the later one wins.
_OBS_HOSTS = (".myhuaweicloud.com", ".myhuaweicloud.eu")


def protocols_of(filesystem: AbstractFileSystem) -> set[str]:
    names = filesystem.protocol
    return {names} if isinstance(names, str) else set(names)


def has_exclusive_create(filesystem: AbstractFileSystem) -> bool:
    if os.environ.get(SINGLE_WRITER_VARIABLE) == "1":
        return False
    protocols = protocols_of(filesystem)
    if "s3" in protocols and _endpoint_host(filesystem).endswith(_OBS_HOSTS):
        return False
    return bool(protocols & _EXCLUSIVE)


def _endpoint_host(s3: AbstractFileSystem) -> str:
    given = s3.endpoint_url or s3.client_kwargs.get("endpoint_url")
    url = given or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
    return urlsplit(url).hostname or ""
