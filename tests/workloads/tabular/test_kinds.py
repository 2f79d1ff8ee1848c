"""Columns mean what people mean."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from tests.workloads.detection.exports import as_csv, save_workbook
from tests.workloads.tabular.made_up import HEADER, people, prepared
from thorflow.data.dataset import PreparedDataset
from thorflow.data.sheet import Sheet
from thorflow.data.targets.target import Watcher
from thorflow.errors import InputError
from thorflow.report.dataset import report_dataset
from thorflow.settings import DataSettings
from thorflow.workloads.tabular.given_rows import read_given
from thorflow.workloads.tabular.rows import as_records, read_rows
from thorflow.workloads.tabular.schema import columns_of
from thorflow.workloads.tabular.workload import Tabular

MOMENTS = [datetime(2021, 1, 1, 9, 30) + timedelta(days=7 * n, hours=5 * n) for n in range(60)]


def table(cells, name="x"):
    return as_csv([(name, "age", "label"), *((c, n, "ny"[n % 2]) for n, c in enumerate(cells))])


def records(folder, text, **settings):
    columns = prepared(folder, text, **settings)[1]
    return as_records(read_rows(Sheet(str(folder / "t.csv")), columns), columns)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y/%m/%d %H:%M:%S UTC",
        "%d/%m/%Y %H:%M",
        "%-m/%-d/%y %-I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %-d, %Y, %I:%M %p",
        "%a, %d %b %Y %H:%M:%S +0000",
    ],
)
def test_a_date_is_the_same_in_its_usual_spellings(tmp_path, spelling):
    numbers = records(tmp_path, table([each.strftime(spelling) for each in MOMENTS]))["numbers"]
    expected = [
        [n, (m - datetime(2020, 1, 1)) / timedelta(1), m.weekday(), m.hour + 0.5, int(f"{m:%j}")]
        for n, m in enumerate(MOMENTS)
    ]
    np.testing.assert_allclose(numbers[:, 1:], np.array(expected)[:, 1:], rtol=1e-6)


def test_a_label_that_a_timestamp_decides_can_be_learnt(tmp_path):
    seconds = np.random.default_rng(0).integers(0, 10**8, 400).tolist()
    rows = [(MOMENTS[0] + timedelta(seconds=s), "ny"[s > 4 * 10**7]) for s in seconds]
    read = records(tmp_path, as_csv([("joined", "label"), *rows]))
    model = LogisticRegression(max_iter=1000).fit(read["numbers"][:200], read["label"][:200])
    assert roc_auc_score(read["label"][200:], model.decision_function(read["numbers"][200:])) > 0.99


def test_a_doubtful_order_of_day_and_month_is_asked_for(tmp_path):
    text = table([f"{1 + n % 12:02}/0{1 + n // 12}/2024" for n in range(40)])
    with pytest.raises(InputError, match=r"line 3: x is '02/01/2024'.*data\.table\.date_order"):
        prepared(tmp_path, text)
    days = records(tmp_path, text, date_order="month_first")["numbers"][:2, 1]
    assert days[1] - days[0] == 31
    with pytest.raises(InputError, match=r"'13/01/2024', with the day first.*'01/13/2024'"):
        prepared(tmp_path, text + "13/01/2024,1,n\n01/13/2024,1,y\n")


def test_a_model_reads_given_dates_and_refuses_a_doubtful_one(tmp_path):
    columns = prepared(tmp_path, table(MOMENTS))[1]
    given = [{"x": value, "age": 1} for value in (MOMENTS[2], "15 Jan 2021 19:30", None)]
    first, second, missing = (row.numbers for row in read_given(given, columns))
    assert first == second and np.isnan(missing[1:]).all()
    with pytest.raises(InputError, match="day may come first or second"):
        read_given([{"x": "01/02/2021", "age": 1}], columns)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["02134", "10001", "94110"] * 20, "Category"),
        (["1.2.10", "1.3.11"] * 20, "Category"),
        (["0", "0.5", "10", "８１．２５"] * 20, "Number"),
        ([*range(2500), *(f"A{n}" for n in range(500))], "Category"),
        ([*[""] * 2500, *range(100)], "Number"),
        ([*range(2500), "007"], "Category"),
        ([*range(40), "<NA>", "\\N", ".", "NULL", "#N/A", "--", "#DIV/0!"], "Number"),
        ([*(f"2021-0{n}" for n in range(1, 9)), "NaT"] * 5, "Date"),
    ],
)
def test_a_kind_comes_from_all_of_the_rows(tmp_path, cells, kind):
    data = prepared(tmp_path, table(cells))[0]
    assert [each.kind for each in data.columns] == [kind, "Number", "Label"]


def test_a_category_is_one_in_any_spelling_but_to_a_model_that_never_took_it_so(tmp_path):
    cells = [
        "New York",
        "New\xa0York",
        "ＮＥＷ ＹＯＲＫ",
        "New  York\u200b",
        "",
        "<NA>",
        "\\N",
        "n/a",
    ]
    codes = records(tmp_path, table(cells * 5))["categories"][:8, 0]
    assert (len(set(codes[:4])), len(set(codes[4:])), len(set(codes))) == (1, 1, 2)
    older = prepared(tmp_path, None)[1].model_copy(update={"tidies_categories": False})
    assert len({row.categories[0] for row in read_rows(Sheet(f"{tmp_path}/t.csv"), older)}) == 8


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("survived,class,age", lambda n: (n % 2, ("First", "Second")[n // 2 % 2], n)),
        ("cut,x,y,z", lambda n: ("abcde"[n % 5], n, n + 1, n + 2)),
        ("label,age,target", lambda n: (n % 2, n, n // 2 % 2)),
    ],
)
def test_an_unclear_label_is_asked_for(tmp_path, header, row):
    with pytest.raises(InputError, match=r"Set data\.table\.label"):
        prepared(tmp_path, as_csv([header.split(","), *map(row, range(40))]))


def test_a_competition_s_test_table_shows_the_label_and_is_left_out(tmp_path):
    rows = [["id", "won", "sex"], *([n, n % 2, "fm"[n // 2 % 2]] for n in range(60))]
    (source := tmp_path / "source").mkdir()
    (source / "train.csv").write_text(as_csv(rows))
    (source / "test.csv").write_text(as_csv(row[::2] for row in rows))
    (source / "sample_submission.csv").write_text(as_csv(row[:2] for row in rows))
    data = Tabular().prepare(str(source), f"{tmp_path}/store", DataSettings(), Watcher())
    assert columns_of(PreparedDataset(f"{tmp_path}/store", data.fingerprint)).label == "won"
    assert (data.train_samples + data.val_samples, data.files.left_out) == (60, 2)


def test_a_workbook_is_read_as_its_csv_would_be(tmp_path):
    rows = [
        [int(age), town, float(spent) + 0.125 if spent else None, bought, moment]
        for (age, town, spent, bought), moment in zip(people(60), MOMENTS, strict=True)
    ]
    header = [*HEADER, "joined"]
    expected = prepared(tmp_path, as_csv([header, *rows]), label="bought")[0]
    save_workbook(tmp_path / "t.xlsx", [["Ask Sales"]], Data=[["Customers"], [], header, *rows])
    data = prepared(tmp_path, None, "t.xlsx", label="bought")[0]
    assert data.fingerprint == expected.fingerprint
    assert data.warnings == (f"Of {tmp_path}/t.xlsx, only the sheet Data is read, not Sheet.",)
    (tmp_path / "t.xlsx").write_text("age,town\n")
    with pytest.raises(InputError, match=r"t\.xlsx is damaged"):
        prepared(tmp_path, None, "t.xlsx")


def test_the_report_shows_each_column_s_kind_with_examples(tmp_path):
    data = prepared(tmp_path, table(["2021-01-01", "2021-01-08", ""] * 20, "joined"))[0]
    report = report_dataset(Tabular(), f"{tmp_path}/store", data, "t.csv")[1]
    (columns,) = (each for each in report.tables if each.title == "Columns")
    assert columns.rows[0] == ("joined", "Date", "2021-01-01; 2021-01-08", "20")
