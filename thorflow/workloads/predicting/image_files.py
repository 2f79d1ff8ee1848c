"""Finds the images that a path or URL stands for: a file, or all in a folder or archive."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from thorflow.data.images import Picture, check_file_size, decode_image, read_image
from thorflow.data.pixel_mapping import PixelMapping
from thorflow.data.sources.archives import is_archive, is_place
from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.samples import IMAGE_SUFFIXES, is_image
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError
from thorflow.storage.urls import locate, refuse_credentials
from thorflow.workloads.predicting.omissions import Omissions


class FoundImage(NamedTuple):
    path: str
    read: Callable[[PixelMapping], Picture]
    """Raises InputError. Any thread may call it."""


class ImageFiles:
    """What it finds can be read until `cleanup` is closed. It never looks inside `store`."""

    def __init__(self, cleanup: contextlib.ExitStack, store: str, omissions: Omissions) -> None:
        self._cleanup = cleanup
        self._store = store
        self._omissions = omissions

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self._cleanup, self._store)

    def find(self, url: str) -> Iterator[FoundImage]:
        """In the order of their names. Their paths begin as `url` was typed."""
        refuse_credentials(url)  # An unreadable file's URL goes into the log.
        try:
            root = self._collection(url)
        except Exception as error:  # Each file system has its own.
            self._omissions.unreadable(url, _naming(url, error))
            return
        if root is None:
            yield FoundImage(url, partial(_read_file, url))
            return
        whole = self._catalog.url(root).rstrip("/")

        def as_typed(text: str) -> str:
            return text.replace(whole, url.rstrip("/"), 1)

        def refuse(node: FileNode, error: Exception) -> None:
            path = self._catalog.url(node)
            problem = InputError(as_typed(str(_naming(path, error))))
            self._omissions.unreadable(as_typed(path), problem)

        failed_before = self._omissions.failed
        images = 0
        others = 0
        example = ""
        for node in self._catalog.walk(root, on_error=refuse):
            path = as_typed(self._catalog.url(node))
            if is_image(node):
                images += 1
                yield FoundImage(path, partial(self._read, node, path))
            else:
                others = others + 1
                example = example or path
        if others:
            reason = f"{others:,} file(s) left out (no image's ending), such as {example}"
            self._omissions.left_out(url, reason)
        if not images and self._omissions.failed == failed_before:
            problem = f"{url} has no images. Their names end in {', '.join(IMAGE_SUFFIXES)}."
            self._omissions.unreadable(url, InputError(problem))

    def _collection(self, url: str) -> FileNode | None:
        """None for anything but a folder or archive."""
        if url.lower().endswith(IMAGE_SUFFIXES) and not os.path.isdir(url):
            return None  # This spares a request for each of many URLs.
        node = self._catalog.at(url)
        if node and is_archive(node) and url.startswith(("http://", "https://")):
            # Many web servers can't send a part of a file, and one request is the quickest anyway.
            copy = os.path.join(tempfile.mkdtemp(dir=self._catalog.scratch), node.name)
            filesystem, path = locate(url)
            filesystem.get_file(path, copy)
            return self._catalog.at(copy)
        return node if node and is_place(node) else None

    def _read(self, node: FileNode, path: str, mapping: PixelMapping) -> Picture:
        try:
            check_file_size(node.size)
            return decode_image(self._catalog.read(node), mapping)
        except Exception as error:  # Each file system and kind of archive has its own.
            raise InputError(f"Can't read the image {path}: {_reason(error)}.") from error


def _read_file(url: str, mapping: PixelMapping) -> Picture:
    try:
        return read_image(url, mapping)
    except InputError:
        raise
    except Exception as error:  # Each file system has its own, as for a server's status 500.
        raise InputError(f"Can't read the image {url}: {_reason(error)}.") from error


def _naming(url: str, error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    return InputError(f"Can't read {url}: {_reason(error)}.")


def _reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)
