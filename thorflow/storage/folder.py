"""A folder on any fsspec file system, whose files appear whole or not at all."""

import contextlib
import errno
import os
import posixpath
import re
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from thorflow.errors import InputError, StoreError
from thorflow.storage.exclusive import REMEDY, has_exclusive_create, protocols_of
from thorflow.storage.urls import is_local, locate

_PARTIAL = ".partial-"
_ONLY_SOURCES = {"sftp", "http", "https"}
_NO_HARD_LINKS = (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP)
_PAUSES_AFTER_A_CONFLICT = (0.1, 0.2, 0.5, 1, 2)


def is_partial(path: str) -> bool:
    """Whether it is a file that is being written, or whose writer was killed."""
    return posixpath.basename(path).startswith(_PARTIAL)


class Folder:
    def __init__(self, url: str, store: str | None = None) -> None:
        self.filesystem, self.path = locate(url)
        self.is_local = is_local(self.filesystem)
        self.url: str = self.path if self.is_local else url.removesuffix("/")
        self.store = store or self.url
        """The folder from which this one was reached. Records name files relative to it."""

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.url_of(name), self.store)

    def __repr__(self) -> str:
        return f"Folder({self.url!r})"

    @property
    def is_exclusive(self) -> bool:
        return has_exclusive_create(self.filesystem)

    def url_of(self, name: str) -> str:
        # In a chained URL, such as zip://images::archive.zip, the first link holds the path.
        if chained := not self.is_local and re.fullmatch(r"(.*?://.*?)(::.*)", self.url):
            return posixpath.join(chained[1], name) + chained[2]
        return f"{self.url}/{name}"

    def children(self) -> list[str]:
        """Names of the files and folders in it, sorted. An absent folder has none.

        Some S3 servers go on listing a removed folder, as empty.
        """
        try:
            paths = self.filesystem.ls(self.path, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except Exception as error:
            # By name, because botocore comes only with the s3 extra.
            if isinstance(error, PermissionError) or type(error).__name__ == "NoCredentialsError":
                raise InputError(
                    f"Can't open {self.url}: {error}. Check the credentials."
                ) from error
            raise
        names = {
            posixpath.basename(path.rstrip("/")) for path in paths if path.rstrip("/") != self.path
        }
        return sorted(name for name in names if not is_partial(name))

    def read(self, name: str) -> bytes | None:
        """The file's bytes, or None if it is absent."""
        try:
            return self.filesystem.cat_file(f"{self.path}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            return None

    def age(self, name: str) -> timedelta:
        """Since the file was written. One that is gone, or whose time is unknown, is new."""
        try:
            written = self.filesystem.modified(f"{self.path}/{name}")
        except (FileNotFoundError, NotImplementedError):
            return timedelta(0)
        return datetime.now(UTC) - written.astimezone(UTC)

    def files(self) -> list[str]:
        """The paths of all files below it, from it. Half-written ones are among them."""
        found = self.filesystem.find(self.path)
        return sorted(posixpath.relpath(path, self.path) for path in found if path != self.path)

    def whole_files(self) -> list[str]:
        return [path for path in self.files() if not is_partial(path)]

    def remove_partials(self, older_than: timedelta = timedelta(0)) -> None:
        """What killed writers have left, anywhere below it. An object store has none."""
        for path in filter(is_partial, self.files() if self.is_local else ()):
            if self.age(path) >= older_than:
                self.delete(path)

    def write(self, name: str, data: bytes) -> None:
        if self.is_local:
            self._write_to_disk(name, data, os.replace)
        else:
            self._upload(name, data, "overwrite")

    def create(self, name: str, data: bytes) -> bool:
        """Write a file unless it exists. Of several writers, one gets True.

        Without `is_exclusive` that holds only if they take turns.
        """
        if not self.is_exclusive:
            is_new = not self.filesystem.isfile(f"{self.path}/{name}")
            if is_new:
                self.write(name, data)
            return is_new
        try:
            if self.is_local:
                self._write_to_disk(name, data, self._link)
            else:
                self._upload_if_new(name, data)
        except FileExistsError:
            return False
        return True

    def delete(self, name: str) -> None:
        """Delete one file, if it exists."""
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.rm_file(f"{self.path}/{name}")

    def remove(self) -> None:
        """Delete the folder and all below it, manifests first, so that none outlives its files."""
        # One by one, because fsspec's recursive `rm` reads the path as a pattern.
        found = self.filesystem.find(self.path, withdirs=True, detail=True)
        files = [path for path, info in found.items() if info["type"] != "directory"]
        for path in sorted(files, key=lambda path: not path.endswith("/manifest.json")):
            with contextlib.suppress(FileNotFoundError):
                self.filesystem.rm_file(path)
        if self.is_local:
            for path in sorted({*found, self.path} - {*files}, reverse=True):
                with contextlib.suppress(OSError):  # Another process may have written there since.
                    os.rmdir(path)

    def _upload(self, name: str, data: bytes, mode: str) -> None:
        if protocols_of(self.filesystem) & _ONLY_SOURCES:
            raise InputError(
                f"{self.url} can be a source of data, but no store. Use a folder or S3."
            )
        try:
            self.filesystem.pipe_file(f"{self.path}/{name}", data, mode=mode)
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"Can't write to {self.url}: {error}") from error

    def _upload_if_new(self, name: str, data: bytes) -> None:
        for pause in _PAUSES_AFTER_A_CONFLICT:
            try:
                return self._upload(name, data, "create")
            except OSError as error:
                # s3fs knows a refusal only by a field that some servers leave out.
                code = _s3_code(error)
                if code == "PreconditionFailed":
                    raise FileExistsError(self.url_of(name)) from error
                if code == "NotImplemented":
                    raise InputError(f"{self.url} has no conditional write. {REMEDY}") from error
                if code != "ConditionalRequestConflict":  # The other writer may yet fail.
                    raise
            time.sleep(pause)
        raise StoreError(f"Another writer keeps {self.url_of(name)} busy.")

    def _link(self, partial: Path, target: Path) -> None:
        try:
            os.link(partial, target)
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            raise InputError(
                f"{self.url} has no hard links, as is usual on FUSE and SMB mounts. {REMEDY}"
            ) from error

    def _write_to_disk(self, name: str, data: bytes, place: Callable[[Path, Path], None]) -> None:
        try:
            try:
                self._write_aside(name, data, place)
            except FileNotFoundError:  # A clean-up took the hidden file, or its folder, for litter.
                self._write_aside(name, data, place)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StoreError(f"The disk that holds {self.url} is full.") from error
            raise

    def _write_aside(self, name: str, data: bytes, place: Callable[[Path, Path], None]) -> None:
        # An object store shows an upload only when it is whole. A disk needs this to do the same.
        target = Path(self.path, name)
        partial = target.with_name(_PARTIAL + uuid.uuid4().hex)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            file = partial.open("xb")
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"Can't write to the folder {self.url}: {error.strerror}") from error
        try:
            with file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            place(partial, target)
        finally:
            partial.unlink(missing_ok=True)


def _s3_code(error: OSError) -> str | None:
    response = getattr(error.__cause__, "response", None)
    return response["Error"].get("Code") if isinstance(response, dict) else None
