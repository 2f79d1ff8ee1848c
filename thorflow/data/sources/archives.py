"""The members of zip and tar files. Nothing is ever extracted under a member's name."""

import posixpath
import re
import stat
import tarfile
import zipfile
from collections.abc import Iterator

from thorflow.data.sources.volumes import FOLDER, FileNode, Span
from thorflow.errors import InputError

_SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.gz|tar\.bz2|tar\.xz)$", re.IGNORECASE)
_LABEL_BYTES = 256


def is_archive(node: FileNode) -> bool:
    return not node.is_folder and bool(_SUFFIX.search(node.name))


def is_place(node: FileNode) -> bool:
    """Whether it holds files."""
    return node.is_folder or is_archive(node)


def stem(node: FileNode) -> str:
    return _SUFFIX.sub("", node.name)


def zip_members(volume: int, archive: zipfile.ZipFile, url: str) -> Iterator[FileNode]:
    for index, member in enumerate(archive.filelist):
        path = _inside(member.filename, url)
        if member.flag_bits & 1:
            raise InputError(f"{url} is encrypted. Unpack it first.")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise InputError(f"{url} holds a link, {member.filename}. Zip the files themselves.")
        if not member.filename.endswith(("/", "\\")):
            yield FileNode(volume, path, member.file_size, f"crc {member.CRC}", index)


def tar_members(
    volume: int, span: Span, stamp: str, url: str, links: dict[str, str], encoding: str | None
) -> Iterator[FileNode]:
    """Links go into `links`, from their path to their target's."""
    with span.open() as file, tarfile.open(fileobj=file, mode="r:", encoding=encoding) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            path = _inside(member.name, url)
            if member.issym() or member.islnk():
                base = posixpath.dirname(path) if member.issym() else ""
                links[path] = _inside(posixpath.join(base, member.linkname), url, member.name)
            elif member.isfile():
                is_label = path.endswith(".cls") and member.size <= _LABEL_BYTES
                file.seek(member.offset_data)
                content = file.read(member.size) if is_label else None
                offset = member.offset_data - span.start
                yield FileNode(volume, path, member.size, stamp, offset, content)
        # The tarfile module takes a damaged header for the end.
        if span.read(archive.offset - span.start, 512) != bytes(512):
            raise tarfile.ReadError("it is cut short, or a header is damaged")


def with_folders(members: Iterator[FileNode]) -> Iterator[FileNode]:
    """An archive need not list its folders."""
    seen = {""}
    for member in members:
        folder = posixpath.dirname(member.path)
        while folder not in seen:
            seen.add(folder)
            yield FileNode(member.volume, folder, FOLDER)
            folder = posixpath.dirname(folder)
        yield member


def _inside(name: str, url: str, member: str = "") -> str:
    path = posixpath.normpath(name.replace("\\", "/"))
    if re.match(r"/|[A-Za-z]:/|\.\.(/|$)", path):
        raise InputError(f"{url} has a member that points outside the archive: {member or name}")
    return path
