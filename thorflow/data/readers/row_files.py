"""The CSV, TSV, .xlsx and Parquet files whose rows are the samples, each with its split."""

import re

from thorflow.data.readers.reader import Layout, Nodes, Reader
from thorflow.data.sources.samples import Sample, split_in
from thorflow.data.sources.source import OTHER, Source
from thorflow.data.sources.volumes import FileNode

_TABLE = re.compile(r".+\.((csv|tsv|txt|data|test)(\.(gz|bz2|xz))?|parquet|xls[xm])", re.IGNORECASE)


def _read(source: Source, folder: FileNode, entries: Nodes) -> Layout | None:
    if source.file:
        return Layout("a table", [Sample("", source.file, "")])
    files = [node for node in entries if not node.is_folder and _TABLE.fullmatch(node.name)]
    samples = [Sample(_split_of(source, node), node, "") for node in files]
    return Layout("tables", samples) if samples else None


def _split_of(source: Source, file: FileNode) -> str:
    """Unless a setting names the file, only a whole word of its name counts."""
    split = source.split_of(file)
    return split if split == OTHER or file in source.named_splits() or split_in(file.name) else ""


READERS = (Reader("rows", ("table", "parquet"), _read),)
