"""Each row is used, counted as left out, or refused with its line."""

import pytest

from tests.workloads.tabular.made_up import HEADER, as_text, people, prepared
from thorflow.data.sheet import Sheet
from thorflow.errors import InputError
from thorflow.workloads.predicting.omissions import Omissions
from thorflow.workloads.tabular.predictor import table_batches
from thorflow.workloads.tabular.rows import read_rows

ROWS = list(people(60))
BRANDS = [
    [("Total", "Shell", "# 1 plan")[n % 3], "" if n % 4 == 0 else f"1.{n:02}", "ab"[n % 2]]
    for n in range(60)
]
UNTIDY = (
    "Customers\nExported,Monday,,\n"
    + as_text([HEADER, *ROWS[:30]])
    + "# the second shop\n\n,,,\n\ufeff"
    + as_text([HEADER]).upper()
    + as_text(ROWS[30:])
    + "# 40,Oslo,1,no\nTotal,,3021.5,\n"
)
REPORT = [
    "2 rows left out (title): lines 1, 2",
    "2 rows left out (comment): lines 34, 68",
    "1 row left out (empty): line 36",
    "1 row left out (repeated header): line 37",
    "1 row left out (totals): line 69",
]


@pytest.mark.parametrize("header", [[["brand", "price", "label"]], []])
def test_a_brand_may_be_called_total_or_start_like_a_comment(tmp_path, header):
    data, columns = prepared(tmp_path, as_text(header + BRANDS))
    assert (data.train_samples + data.val_samples, data.skipped) == (60, ())
    for width in (2, 3):
        (tmp_path / "new.csv").write_text(as_text(row[:width] for row in header + BRANDS))
        assert len(list(read_rows(Sheet(str(tmp_path / "new.csv")), columns, labelled=False))) == 60


@pytest.mark.parametrize("totals", ["Total,63.2,", "Total,63.2,30", "Sum:,63.2"])
def test_real_totals_go_beside_that_brand(tmp_path, totals):
    data = prepared(tmp_path, as_text([["brand", "price", "label"], *BRANDS, [totals]]))[0]
    assert data.train_samples + data.val_samples == 60
    assert [entry.reason for entry in data.skipped] == ["1 row left out (totals): line 62"]


def test_prepare_counts_what_it_leaves_out_each_time(tmp_path, caplog):
    clean = prepared(tmp_path, as_text([HEADER, *ROWS]), "clean.csv")[0]
    for text in (UNTIDY, None):
        caplog.clear()
        data = prepared(tmp_path, text)[0]
        assert data.fingerprint == clean.fingerprint
        assert [entry.reason for entry in data.skipped] == REPORT
        assert caplog.messages[-5:] == [f"Skipped {tmp_path}/t.csv: {reason}." for reason in REPORT]


def test_predict_counts_them_too(tmp_path, caplog):
    columns, omissions = prepared(tmp_path, UNTIDY)[1], Omissions()
    caplog.clear()
    (inputs,) = table_batches(str(tmp_path / "t.csv"), columns, omissions)
    assert len(inputs.places) == 60
    assert inputs.places[30]["row"].endswith("t.csv, line 38")
    assert [entry.reason for entry in omissions.skipped] == REPORT
    assert REPORT[-1] in caplog.text


def test_the_report_stays_short(tmp_path):
    (entry,) = prepared(tmp_path, as_text([HEADER, *ROWS]) + ",,,\n" * 3000)[0].skipped
    assert entry.reason.startswith("3,000 rows left out (empty): lines 62, 63")
    assert entry.reason.endswith("71 and 2,990 more")


def test_a_file_of_no_split_is_reported(tmp_path):
    (tmp_path / "source").mkdir()
    for name in ("train.csv", "val.csv", "more.csv"):
        (tmp_path / "source" / name).write_text(as_text([HEADER, *ROWS]))
    (entry,) = prepared(tmp_path, None, "source")[0].unused
    assert entry.path.endswith("more.csv")


@pytest.mark.parametrize("later", ["Lyon", '"Lyon"', 'Lyon"'])
@pytest.mark.parametrize("line", [2, 6, 400])
def test_an_open_quote_is_an_error_with_its_line(tmp_path, line, later):
    columns = prepared(tmp_path, as_text([HEADER, *ROWS]))[1]
    rows = [["age", "spent", "town"], *(["40", "1", "Oslo"] for _ in range(504))]
    rows[line - 1][2] = '"Oslo'
    rows[line + 20][2] = later
    (tmp_path / "new.csv").write_text(as_text(rows))
    with pytest.raises(InputError, match=f"new.csv, line {line}: a quote is left open"):
        list(read_rows(Sheet(str(tmp_path / "new.csv")), columns, labelled=False))


def test_cells_are_not_shifted_by_a_last_separator(tmp_path):
    columns = prepared(tmp_path, as_text(row[::-1] for row in [HEADER, *ROWS]))[1]
    (tmp_path / "new.csv").write_text(as_text((row[2::-1] for row in ROWS), end=",\n"))
    with pytest.raises(InputError, match="3 columns and no header"):
        list(read_rows(Sheet(str(tmp_path / "new.csv")), columns, labelled=False))
    with pytest.raises(InputError, match="line 62 has 6 cells"):
        prepared(tmp_path, as_text([HEADER, *ROWS, ["4", "Paris, TX", "1", "no"]], end=",\n"))
