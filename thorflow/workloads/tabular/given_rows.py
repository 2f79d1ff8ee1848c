"""Rows that a Python program holds as dictionaries. They are read as a file's would be."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from thorflow.data.sheet import Sheet
from thorflow.data.sources.patterns import folded
from thorflow.errors import InputError
from thorflow.storage.scratch import scratch_folder
from thorflow.workloads.tabular.rows import Row, read_rows
from thorflow.workloads.tabular.schema import Columns


def read_given(given: Sequence[dict[Any, Any]], columns: Columns) -> list[Row]:
    rows = [{folded(str(name).strip()): value for name, value in row.items()} for row in given]
    # A first column of numbers keeps a row from being left out as empty, a comment or a total.
    table = {"index of the given row": pa.array(range(len(rows)))}
    for name in columns.features:
        if any(folded(name) not in row for row in rows):
            raise InputError(f"A given row lacks {name}. For a missing value, give None.")
        table[name] = _column(name, [row[folded(name)] for row in rows], name in columns.numeric)
    with scratch_folder() as scratch:
        file = str(scratch / "rows.parquet")
        pyarrow.parquet.write_table(pa.table(table), file)
        try:
            return list(read_rows(Sheet(file), columns, labelled=False))
        except InputError as error:
            raise InputError(str(error).replace(file, "In the given rows")) from error


def _column(name: str, values: list[Any], is_numeric: bool) -> pa.Array:
    """Numbers stay numbers, so that 1.250 is never taken for a thousand."""
    values = [None if isinstance(value, Real) and value != value else value for value in values]
    are_numbers = {isinstance(value, Real) for value in values if value not in (None, "")}
    if is_numeric and len(are_numbers) == 2:
        raise InputError(f"In the given rows, {name} mixes numbers with text. Give one kind.")
    if is_numeric and are_numbers == {True}:
        return pa.array([None if value in (None, "") else float(value) for value in values])
    return pa.array([None if value is None else str(value) for value in values], pa.string())
