"""A JSON or XML file of annotations, parsed within limits."""

import contextlib
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from thorflow.data.delimited import decoded_lines
from thorflow.data.sources.source import Source
from thorflow.data.sources.text import read_lines
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError
from thorflow.settings.source import encoding_named

MOST_XML_BYTES = 64 * 2**20
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)
_PADDING = " \t\r\n\0\x1a"


def read_json(source: Source, file: FileNode) -> Any:
    """Its keys are in lower case, but in an object of flags, whose keys are the user's names."""
    url = source.url(file)
    text = "".join(read_lines(source, file)).strip(_PADDING)
    source.used.add(file)
    try:
        return json.loads(text, object_pairs_hook=_with_lower_keys)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{url} is not sound JSON: {error}. Mend it, or leave it out with data.exclude."
        ) from error


def _with_lower_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(as_written := dict(pairs)) < len(pairs):
        ((twice, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {twice} twice")
    if all(isinstance(value, bool) for _, value in pairs):
        return as_written
    return {key.strip().lower(): value for key, value in pairs}


def read_xml(source: Source, file: FileNode) -> ElementTree.Element:
    """Its tags and attributes are in lower case, and have no namespace."""
    url = source.url(file)
    if file.size > MOST_XML_BYTES:
        raise InputError(f"{url} is larger than the limit of {MOST_XML_BYTES >> 20} MiB.")
    data = source.read(file)
    encoding = source.encoding
    if (declared := _DECLARED.match(data)) and encoding_named(declared[1].decode()):
        encoding = declared[1].decode()
    text = "".join(decoded_lines(io.BytesIO(data), url, encoding)).strip(_PADDING)
    if "<!ENTITY" in text:
        raise InputError(f"{url} defines entities, which can expand without bounds.")
    source.used.add(file)
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{url} is not sound XML: {error}.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
        element.attrib = {key.lower(): value for key, value in element.attrib.items()}
    return root


@contextlib.contextmanager
def in_format(url: str, title: str) -> Iterator[None]:
    """Turns a missing or odd field into bad input."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{url} is not in {title} format: an entry lacks a field, or has an odd one ({error})."
        ) from error


@contextlib.contextmanager
def skipping(source: Source, file: FileNode) -> Iterator[None]:
    """A fault in a file for one image costs only that image."""
    try:
        yield
    except InputError as error:
        url = source.url(file)
        source.used.discard(file)
        source.explained[file] = "it is damaged"
        source.ledger.skip(url, str(error).replace(url, "it").rstrip("."))
