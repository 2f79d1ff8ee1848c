"""Sources that arrive with a dependency, written to the store as ordinary class folders."""

import io

import numpy as np
from PIL import Image

from thorflow.errors import InputError
from thorflow.records.dataset import BuiltinMark
from thorflow.storage.folder import Folder
from thorflow.storage.formats import BUILTIN
from thorflow.storage.urls import absolute

_PREFIX = "builtin:"
_DIGITS = "builtin:digits"
MARK = "written.json"
_VALIDATION_EVERY = 5


def absolute_source(source: str) -> str:
    if not source.startswith(_PREFIX):
        return absolute(source)
    if source != _DIGITS:
        raise InputError(f"There is no data source {source}. The built-in one is {_DIGITS}.")
    return source


def source_url(source: str, store: Folder) -> str:
    if absolute_source(source) != _DIGITS:
        return Folder(source).url
    folder = digits_folder(store)
    if BUILTIN.read_if_whole(folder, MARK) is None:
        _write_digits(folder)
        BUILTIN.write(folder, MARK, BuiltinMark(source=_DIGITS))
    return folder.url


def mark_url(store: Folder) -> str:
    """Of the file that says that all the images are written."""
    return (digits_folder(store) / MARK).url


def digits_folder(store: Folder) -> Folder:
    return store / "builtin" / "digits"


def _write_digits(folder: Folder) -> None:
    """The 1,797 handwritten digits by Alpaydin and Kaynak. Each class's every fifth validates."""
    from sklearn.datasets import load_digits  # It takes a second to import.

    digits = load_digits()
    images = (digits.images * 255 / 16).round().astype(np.uint8)
    for digit in digits.target_names:
        for count, position in enumerate(np.flatnonzero(digits.target == digit), 1):
            split = "train" if count % _VALIDATION_EVERY else "val"
            png = io.BytesIO()
            Image.fromarray(images[position]).save(png, "PNG")
            folder.write(f"{split}/{digit}/{position:04}.png", png.getvalue())
