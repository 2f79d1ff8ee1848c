"""From what a person typed to a file system and a path."""

import re
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from thorflow.errors import InputError

_PASSWORD = r"://[^/@:]*:(?!\d+/)[^@]*@"
_TOKEN_AS_USER = r"https?://[^/@]+@"
_SIGNED_QUERY = r"://[^?]*\?.*="
_CREDENTIALS = re.compile("|".join([_PASSWORD, _TOKEN_AS_USER, _SIGNED_QUERY]))


def refuse_credentials(text: str, what: str = "A URL") -> None:
    """URLs end up in logs, parameters and manifests, so none may hold a secret."""
    if _CREDENTIALS.search(text):
        raise InputError(
            f"{what} holds a password, token or query string, which would be recorded. "
            "Give credentials in the environment or in fsspec's configuration."
        )


def locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system and path. Characters such as `*` and `[` are never patterns."""
    if not url.strip():
        raise InputError("A path or URL is empty.")
    if "://" not in url:
        local = LocalFileSystem()
        return local, local._strip_protocol(url) or "/"
    refuse_credentials(url)
    # Other processes write to the store, so a cached listing would be stale. SFTP caches none, and
    # would hand the option to SSH.
    over_ssh = url.startswith(("sftp://", "ssh://"))
    options: dict[str, Any] = {} if over_ssh else {"use_listings_cache": False}
    try:
        for protocol in re.findall("(?:^|::)(sftp|ssh)://", url):
            from thorflow.storage.known_hosts import KnownHosts

            options[protocol] = {"host_key_policy": KnownHosts}
        filesystem, path = fsspec.core.url_to_fs(url, **options)
    except (ImportError, ValueError, FileNotFoundError) as error:
        raise InputError(f"Can't open {url}: {error}") from error
    except Exception as error:
        if type(error).__module__.startswith("paramiko"):  # It comes only with the sftp extra.
            raise InputError(
                f"Can't log in to {url}: {str(error).rstrip('.')}. Check your SSH key."
            ) from error
        raise
    return filesystem, path


def is_local(filesystem: fsspec.AbstractFileSystem) -> bool:
    return isinstance(filesystem, LocalFileSystem)


def absolute(url: str) -> str:
    """A spelling that means the same in any working directory."""
    filesystem, path = locate(url)
    return path if is_local(filesystem) else url
