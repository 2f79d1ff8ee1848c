"""What every kind of source gives."""

import re
import unicodedata
from typing import NamedTuple

from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm",
    ".heic", ".heif", ".hif", ".avif",
)  # fmt: skip
# In order of preference: a source with both val and test keeps test unseen.
SPLIT_WORDS = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
MARKED_APART = "\x1f"
"""Stands between the classes that a row marks in their own columns."""
NO_LABEL = "it has no label"
NOT_IN_A_CLASS = "not in a class folder"
NOT_AN_IMAGE = "not an image"
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_COMPOUND = re.compile(f"({'|'.join(SPLIT_WORDS)})(set|data|dataset|images|imgs|list|labels)")


class Sample(NamedTuple):
    split: str
    """train, val or test; empty where the source does not say."""
    node: FileNode
    class_name: str
    line: str = ""
    """The file and line that list it, if any."""
    problem: str = ""
    """Why it can't be used, if that is known without reading it."""
    group: str | None = None
    """Its cell in the column that `data.group_by` names, if there is one."""


def is_image(node: FileNode) -> bool:
    return not node.is_folder and node.name.lower().endswith(IMAGE_SUFFIXES)


def words(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())


def split_in(name: str) -> str:
    """The split that a word of a file's name gives, as in ILSVRC2012_img_val.tar."""
    return next((SPLIT_WORDS[word] for word in reversed(words(name)) if word in SPLIT_WORDS), "")


def split_named(name: str) -> str:
    """Also where the word runs into the next, as in TestSet, and for MNIST's t10k."""
    compounds = filter(None, map(_COMPOUND.fullmatch, words(name)))
    joined = next((SPLIT_WORDS[match[1]] for match in compounds), "")
    return split_in(name) or joined or ("test" if name.lower().startswith("t10k") else "")


def class_name(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise InputError(
            f"The name of the class folder {printable(text)} is not UTF-8. Rename it, or for an "
            "archive set data.encoding."
        )
    # macOS spells accents in file names with separate characters.
    return unicodedata.normalize("NFC", text.rstrip("\0"))


def printable(path: str) -> str:
    """A file's name may hold bytes that are not UTF-8, a line break, or a terminal's commands."""
    visible = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], path)
    return visible.encode(errors="backslashreplace").decode()


def spelling_key(name: str) -> str:
    """The same for names that differ only by a slip in typing."""
    return unicodedata.normalize("NFKC", name).casefold().strip(" .,;")


def loosely(name: str) -> str:
    return re.sub(r"[ _-]+", " ", name.casefold())
