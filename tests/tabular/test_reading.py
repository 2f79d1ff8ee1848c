import gzip
import math

import numpy as np
import pytest

from tests.tabular.made_up import HEADER, as_text, people
from thorflow.data.dataset import PreparedDataset
from thorflow.errors import InputError
from thorflow.settings import DataSettings, TableSettings
from thorflow.tabular.columns import recognise_columns
from thorflow.tabular.features import Records
from thorflow.tabular.forms import with_forms
from thorflow.tabular.prepare import prepare_table
from thorflow.tabular.rows import as_records, read_rows

ROWS = list(people(60))
CLEAN = as_text([HEADER, *ROWS])


def read(folder, data, name="t.csv", **settings):
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    columns = recognise_columns(str(folder / name), TableSettings(**settings))
    columns = with_forms(columns, [str(folder / name)], TableSettings(**settings))
    return columns, as_records(read_rows(str(folder / name), columns), columns)


def test_a_clean_table(tmp_path):
    columns, records = read(tmp_path, CLEAN)
    assert (columns.label, columns.numeric, columns.categorical) == (
        "bought",
        ("age", "spent"),
        ("town",),
    )
    expected = [[math.log1p(float(cell or "nan")) for cell in (row[0], row[2])] for row in ROWS]
    np.testing.assert_allclose(records["numbers"], expected, rtol=1e-6)
    assert len(np.unique(records["categories"])) == 4


@pytest.mark.parametrize(
    "data",
    [
        as_text(ROWS, ", "),
        as_text([HEADER, *ROWS], "\t", "\r\n").encode("utf-16"),
        ("\ufeff" + as_text([HEADER, *ROWS], ";").replace(".", ",")),
        "Customers,,,\nAs of Monday\n\n" + CLEAN.upper() + ",,,\n\n",
        as_text([[*row[:3], row[3] + "."] for row in ROWS]).replace("?", ""),
        as_text([["", *HEADER], *([str(n), *row] for n, row in enumerate(ROWS))]),
        as_text([HEADER, *ROWS[:9], HEADER, *ROWS[9:]], end=",\n"),
        CLEAN.replace(",,", ",NA,"),
    ],
    ids=["census", "windows", "german", "title", "full stops", "pandas", "two joined", "r"],
)
def test_as_people_save_it(tmp_path, data):
    assert read(tmp_path, data)[1].tobytes() == read(tmp_path, CLEAN)[1].tobytes()


def test_criteo_s_layout(tmp_path):
    rows = [
        [str(n % 2), *([str(n), ""] * 7)[:13], *[f"{68000000 + n % 3}"] * 25, ""] for n in range(9)
    ]
    columns, records = read(tmp_path, gzip.compress(as_text(rows, "\t").encode()), "day_0.txt.gz")
    assert (columns.label, len(columns.numeric), len(columns.categorical), len(records)) == (
        "label",
        13,
        26,
        9,
    )


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (CLEAN + "about 40,Oslo,1,no\n", {}, "line 62: age is 'about 40'"),
        (CLEAN + "40,Oslo,1,maybe\n", {}, "Can't tell which column"),
        (CLEAN + "40,Oslo,1,maybe\n", {"label": "Bought"}, "line 62: 'maybe' is a third class"),
        (CLEAN + "40,Oslo,1,\n", {}, "line 62 has no label"),
        (CLEAN + "40,Oslo\n", {}, "line 62 has 2 cells"),
        (CLEAN.replace(",", "\t") + "40\tOslo\t1 kg\tno\n", {}, "line 62: spent is '1 kg'"),
        (CLEAN, {"ignore": ["city"]}, "data.table.ignore names city"),
        ("", {}, "0 columns"),
    ],
)
def test_bad_input_is_refused_with_its_place(tmp_path, text, settings, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        prepare_table(
            str(tmp_path / "t.csv"), str(tmp_path / "store"), DataSettings(table=settings)
        )


def test_a_row_keeps_its_side_when_others_are_added(tmp_path, any_url):
    def held_out(count):
        (tmp_path / "t.csv").write_text(as_text([HEADER, *people(count)]))
        data = prepare_table(str(tmp_path / "t.csv"), any_url, DataSettings())
        assert data.train_samples + data.val_samples == count
        records = Records(PreparedDataset(any_url, data.fingerprint), "val")
        return records.take(np.arange(records.count)).tobytes()

    fewer, more = held_out(300), held_out(400)
    assert more.startswith(fewer) and len(more) > len(fewer)
