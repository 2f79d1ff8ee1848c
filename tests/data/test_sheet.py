import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thorflow.data.sheet import Sheet
from thorflow.errors import InputError

CELLS = st.text('ab é,;\t|"\n#', max_size=5).map(str.strip)


def sheet_of(text, encoding="utf-8"):
    return Sheet("t.csv", lambda: io.BytesIO(text.encode(encoding)))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(CELLS, CELLS), max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(1, 8),
)
def test_written_rows_come_back_with_their_lines(pairs, separator, end, quoting, encoding, size):
    file, expected = io.StringIO(), []
    writer = csv.writer(file, delimiter=separator, lineterminator=end, quoting=quoting)
    for cells in [("path", "label", "n"), *((*pair, str(n)) for n, pair in enumerate(pairs))]:
        expected.append((file.getvalue().count("\n") + 1, list(cells)))
        writer.writerow(cells)
    assert list(sheet_of(file.getvalue(), encoding).rows(size)) == expected


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text('a ,"\n', max_size=25))
def test_any_text_is_split_as_by_python_s_reader_or_refused(text):
    text = "x,y\n" * 100 + text
    try:
        rows = [cells for _, cells in sheet_of(text).rows()]
    except InputError as error:
        assert "a quote is left open" in str(error)
    else:
        theirs = csv.reader(io.StringIO(text), skipinitialspace=True)
        stripped = ([cell.strip() for cell in cells] for cells in theirs)
        assert list(filter(any, rows)) == list(filter(any, stripped))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a," * 5000, "5001 columns"),
        ("a,b\n" * 200 + "a," * 5000, "line 201 has over 4,096 cells"),
        ("a" * 2**20, "beyond the limit of 1 MiB"),
        ('a,b\n1,"' + ("x" * 999 + "\n") * 1100 + '"', "line 2: a quote is left open"),
    ],
    ids=["columns", "cells", "line", "quoted cell"],
)
def test_limits(text, message):
    with pytest.raises(InputError, match=message):
        list(sheet_of(text).rows())
