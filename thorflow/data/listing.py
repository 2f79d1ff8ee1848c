"""Finds the splits, classes and files of a source, without reading an image."""

import posixpath
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from thorflow.errors import InputError
from thorflow.store.folder import Folder

MAX_DEPTH = 8
"""Levels of folders below a class's folder."""

# In order of preference: a source with both val/ and test/ keeps test/ unseen.
_SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation", "test")}
_JUNK = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}
_CHANGE_MARKS = ("ETag", "etag", "md5Hash", "CRC", "mtime", "LastModified", "created")


class SourceFile(NamedTuple):
    path: str
    """Relative to the source."""
    class_name: str | None
    """None for a file that lies beside the class folders."""
    size: int
    stamp: str
    """Changes when the file does. Empty if the file system gives nothing of the kind."""


@dataclass(frozen=True)
class Listing:
    source: Folder
    splits: dict[str, list[SourceFile]]


def list_source(source: Folder, *, validation_only: bool = False) -> Listing:
    try:
        entries = _entries(source, "")
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"The data source {source.url} does not exist.") from error
    folders = [name for name, info in entries if info["type"] == "directory"]
    found = {split: _find_split(source, folders, split) for split in _SPLIT_NAMES}
    if validation_only and folders and not any(found.values()):
        return Listing(source, {"val": _list_split(source, "")})

    splits = {}
    for split in ["val"] if validation_only else ["train", "val"]:
        folder = found[split]
        if folder is None:
            raise InputError(
                f"The data source {source.url} has no {split}/ folder. It must be a folder with "
                "images in train/<class>/ and in val/<class>/ or test/<class>/."
            )
        splits[split] = _list_split(source, f"{folder}/")
    return Listing(source, splits)


def _find_split(source: Folder, folders: list[str], split: str) -> str | None:
    for name in _SPLIT_NAMES[split]:
        matches = [folder for folder in folders if folder.lower() == name]
        if len(matches) > 1:
            raise InputError(f"{source.url} has both {' and '.join(matches)}. Keep one of them.")
        if matches:
            return matches[0]
    return None


def _list_split(source: Folder, prefix: str) -> list[SourceFile]:
    files = list(_walk(source, prefix, class_name=None, depth=0))
    if not any(file.class_name for file in files):
        raise InputError(
            f"{source.url_of(prefix)} has no class folders with images. "
            "Put each image in a folder named after its class."
        )
    return files


def _walk(source: Folder, prefix: str, class_name: str | None, depth: int) -> Iterator[SourceFile]:
    if depth > MAX_DEPTH + 1:
        raise InputError(
            f"{source.url_of(prefix)} lies more than {MAX_DEPTH} folders below its class. "
            "Is there a loop of links?"
        )
    for name, info in _entries(source, prefix):
        if info["type"] == "directory":
            yield from _walk(source, f"{prefix}{name}/", class_name or _class_name(name), depth + 1)
        else:
            stamp = "/".join(str(info[mark]) for mark in _CHANGE_MARKS if info.get(mark))
            yield SourceFile(prefix + name, class_name, info.get("size") or 0, stamp)


def _class_name(folder: str) -> str:
    if printable(folder) != folder:
        raise InputError(f"The name of the class folder {printable(folder)} is not UTF-8.")
    # macOS spells accents in file names with separate characters.
    return unicodedata.normalize("NFC", folder)


def printable(path: str) -> str:
    """A file name that is not UTF-8 can be opened, but not printed as it is."""
    return path.encode(errors="backslashreplace").decode()


def _entries(source: Folder, prefix: str) -> list[tuple[str, dict[str, Any]]]:
    path = posixpath.join(source.path, prefix).rstrip("/")
    try:
        infos = source.filesystem.ls(path, detail=True)
    except PermissionError as error:
        raise InputError(f"Can't list {source.url_of(prefix)}: permission denied.") from error
    entries = {}
    for info in infos:
        child = info["name"].rstrip("/")
        name = posixpath.basename(child)
        if child == path or name.startswith(".") or name.lower() in _JUNK:
            continue
        # A listing describes a link itself, and `info` what it points to.
        if info.get("islink") and source.filesystem.exists(child):
            info = source.filesystem.info(child)
        entries[name] = info
    return sorted(entries.items())
