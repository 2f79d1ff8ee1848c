"""All of a source's files, and the image that an annotation means."""

import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from thorflow.data.sources.by_products import is_derived, looks_like_mask
from thorflow.data.sources.patterns import folded
from thorflow.data.sources.samples import is_image
from thorflow.data.sources.source import Source, folder_of
from thorflow.data.sources.text import read_bytes
from thorflow.data.sources.volumes import FileNode
from thorflow.data.sources.written_paths import Names, path_parts, stem_of
from thorflow.errors import InputError

_KEY_OR_TAG = re.compile(rb'"\s*(\w{1,24})\s*"\s*:|<(?:\w+:)?(\w{1,24})')
_SEARCHED_BYTES = 2**18
_PROBES = 20
_FEW = 8


class FileIndex(Sequence[FileNode]):
    def __init__(self, source: Source, files: Sequence[FileNode]) -> None:
        self.source = source
        self._files = files
        self.images = [node for node in files if is_image(node)]
        self.named_like = Names(self.images).like
        self._others = [node for node in files if not (is_image(node) or node.is_folder)]
        self.named = [source.file] if source.file else source.named.get("labels_file", [])
        self.split_lists: dict[FileNode, str] = {}
        """Those that the source declares, each with its split."""
        self._namesakes: dict[tuple[FileNode, int], dict[str, list[FileNode]]] = {}
        self._keys: dict[FileNode, frozenset[str]] = {}

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: Any) -> Any:
        return self._files[index]

    def files(self, *endings: str) -> list[FileNode]:
        return [node for node in self._others if node.name.lower().endswith(endings)]

    def label_files(self, *endings: str) -> list[FileNode]:
        """Only those that the settings name, if they name any."""
        if self.named:
            return [node for node in self.named if node.name.lower().endswith(endings)]
        return self.files(*endings)

    def documents(self, ending: str, is_own: Callable[[frozenset[str]], object]) -> list[FileNode]:
        """The JSON or XML files whose keys or tags `is_own` accepts. Of those that are named after
        an image, the first few speak for all."""
        files = self.label_files(ending)
        sidecars = dict.fromkeys(file for file in files if self.named_like(_bare(file)))
        probes = itertools.islice(sidecars, _PROBES)
        has_sidecars = any(is_own(self._keys_in(file)) for file in probes)
        return [
            file
            for file in files
            if (has_sidecars if file in sidecars else is_own(self._keys_in(file)))
        ]

    def parts(self, node: FileNode) -> list[str]:
        return list(map(folded, self.source.parts(node)))

    def near(self, name: str, folders: Sequence[str]) -> list[FileNode]:
        """As `named_like`. But a thousand clips may each have a frame of that name, and then it
        gives only those in one of these folders, if few are."""
        found = self.named_like(name)
        if len(found) <= _FEW:
            return found
        if (key := (found[0], len(found))) not in self._namesakes:
            by_folder = self._namesakes.setdefault(key, defaultdict(list))
            for image in found:
                for folder in set(self.parts(image)[:-1]):
                    by_folder[folder].append(image)
        inside = (self._namesakes[key].get(folder, []) for folder in folders)
        few = [image for images in inside if len(images) <= _FEW for image in images]
        return list(dict.fromkeys(few)) or found

    def image(self, written: str, file: FileNode, where: str) -> FileNode | None:
        """For a path or URL as `file` gives it, which may be stale. A missing one is noted."""
        if (found := self.find(written, file, where)) is None:
            self.source.ledger.skip(where, f"its image {written} is not in the source")
        return found

    def find(self, written: str, file: FileNode, where: str) -> FileNode | None:
        *folders, name = path_parts(written)
        found = self.near(name, folders[-1:] or self.parts(file)[:-1])
        if folders and folders[-1] in self._folders:  # Then it is not stale.
            found = [image for image in found if folders[-1] in self.parts(image)[:-1]]
        elif self._has_photos:
            found = [
                image
                for image in found
                if folder_of(image) == folder_of(file) or not is_derived(self.parts(image))
            ]
        return self.best(found, written, file, where)

    def best(
        self, found: Sequence[FileNode], written: str, file: FileNode, where: str
    ) -> FileNode | None:
        """Of namesakes, that with the most of the path, and then the one nearest to the file."""
        if len(found) < 2:
            return next(iter(found), None)
        merits = [self._merit(image, written, file) for image in found]
        most = max(merits)
        best = [image for image, merit in zip(found, merits, strict=True) if merit == most]
        if len(best) > 1:
            raise InputError(
                f"{where}: the image {written} could be {self.source.shown(*best)}. Leave the "
                "wrong ones out with data.exclude."
            )
        return best[0]

    def name_for(self, file: FileNode, inside: str) -> str:
        """What a file for one image calls it. Renaming both leaves the name `inside` stale."""
        own = _bare(file)
        name = path_parts(inside)[-1]
        return (
            inside if name and (stem_of(name) == folded(own) or not self.named_like(own)) else own
        )

    def fit(self, image: FileNode, written: str) -> int:
        """How many of the written folders are the image's own."""
        return shared_start(self.parts(image)[-2::-1], path_parts(written)[-2::-1])

    def _merit(self, image: FileNode, written: str, file: FileNode) -> tuple[int, ...]:
        *own, own_name = self.parts(image)
        *beside, file_name = self.parts(file)
        return (
            not self.source.is_excluded(image),
            self.fit(image, written),
            not looks_like_mask([*own, own_name]),
            shared_start(own, beside),
            sum(folder in file_name or folder in beside for folder in own),
            own_name == path_parts(written)[-1],
        )

    def _keys_in(self, file: FileNode) -> frozenset[str]:
        """Those near its start and end. Without its zeros, UTF-16 can be searched too."""
        if file not in self._keys:
            data = read_bytes(self.source, file)
            ends = data[:_SEARCHED_BYTES] + data[_SEARCHED_BYTES:][-_SEARCHED_BYTES:]
            found = _KEY_OR_TAG.findall(ends.replace(b"\0", b"").lower())
            self._keys[file] = frozenset((key or tag).decode() for key, tag in found)
        return self._keys[file]

    @cached_property
    def _folders(self) -> set[str]:
        return {folded(folder_of(image).name) for image in self.images}

    @cached_property
    def _has_photos(self) -> bool:
        return not all(is_derived(self.parts(image)) for image in self.images)


def shared_start(ours: Sequence[str], theirs: Sequence[str]) -> int:
    """How many names they begin with alike."""
    pairs = zip(ours, theirs, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _bare(file: FileNode) -> str:
    return posixpath.splitext(file.name)[0]
