import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workloads.tabular.made_up import prepared
from thorflow.data.numbers import parse
from thorflow.data.sheet import Sheet
from thorflow.errors import InputError
from thorflow.workloads.tabular.rows import read_rows
from thorflow.workloads.tabular.schema import Columns, NumberForm


def table(prices, separator=";", other="7"):
    rows = [("price", "other", "row", "label")]
    rows += [(prices[n % len(prices)], other, f"r{n}", "ab"[n % 2]) for n in range(40)]
    return "".join(separator.join(f'"{cell}"' for cell in row) + "\n" for row in rows)


def prices(path, columns):
    logarithms = (row.numbers[0] for row in read_rows(Sheet(str(path)), columns, labelled=False))
    return [round(math.copysign(math.expm1(abs(each)), each), 6) for each in logarithms]


def predicted(folder, columns, cells, separator=";"):
    (folder / "new.csv").write_text(table(cells, separator))
    return prices(folder / "new.csv", columns)[: len(cells)]


@pytest.mark.parametrize(
    ("cells", "separator", "other", "values"),
    [
        (["1,250", "1,250,000.5", "1.250"], ",", "7", [1250, 1_250_000.5, 1.25]),
        (["1.250", "1.250,5", "0,125", "1 250,25"], ";", "7", [1250, 1250.5, 0.125, 1250.25]),
        (["1.250", "1'250.5"], ";", "7", [1.25, 1250.5]),
        (["1,5", "1,250", "-1e3"], "\t", "7", [1.5, 1.25, -1000]),
        (["1.250", "1.25", "2.5"], ",", "3,17", [1.25, 1.25, 2.5]),
        (["1,250", "1,250.50"], ";", "7", [1250, 1250.5]),
        (["1,250", "81.25"], "\t", "7", [1250, 81.25]),
        (["1.250", "980"], ";", "3,17", [1250, 980]),
        (["1,250", "980"], ",", "7", [1250, 980]),
        (["10.5 kg", "11kg", "0"], ",", "7", [10.5, 11, 0]),
        (["$1,250.50", "-$5", "($2)", "$1,250"], ",", "7", [1250.5, -5, -2, 1250]),
        (["12,5 %", "−3 %"], ";", "7", [12.5, -3]),
        (["1,25,000", "1,250"], ";", "7", [125_000, 1250]),
    ],
)
def test_marks_and_units(tmp_path, cells, separator, other, values):
    columns = prepared(tmp_path, table(cells, separator, other))[1]
    assert prices(tmp_path / "t.csv", columns)[: len(cells)] == values


def test_a_category_that_looks_like_a_number_decides_nothing(tmp_path):
    text = table(["1.250"], ",").replace("r5", "3,17")
    assert set(prices(tmp_path / "t.csv", prepared(tmp_path, text)[1])) == {1.25}


def test_the_last_row_can_decide(tmp_path, monkeypatch):
    monkeypatch.setattr("thorflow.data.sheet._BATCH_CELLS", 2000)
    text = table(["1.250"]) + "1.250;7;r;a\n" * 2100 + "2,5;7;r;b\n"
    columns = prepared(tmp_path, text)[1]
    assert columns.forms[0] == NumberForm(decimal=",", thousands=".")
    assert set(prices(tmp_path / "t.csv", columns)) == {1250, 2.5}


@pytest.mark.parametrize(("separator", "other"), [("\t", "7"), (";", "2.5"), (",", "2,5")])
def test_a_setting_settles_what_nothing_else_does(tmp_path, separator, other):
    with pytest.raises(InputError, match=r"t.csv, line 3: price is '1,250'.*table.decimal_mark"):
        prepared(tmp_path, table(["980", "1,250"], separator, other))
    for mark, value in (("point", 1250), ("comma", 1.25)):
        columns = prepared(tmp_path, None, decimal_mark=mark)[1]
        assert prices(tmp_path / "t.csv", columns)[1] == value


def test_points_between_semicolons_need_another_hint(tmp_path):
    with pytest.raises(InputError, match=r"line 3: price is '1.250', which could be 1.25 or 1250"):
        prepared(tmp_path, table(["980", "1.250"]))
    for separator, other in ((";", "2.5"), ("\t", "7"), (",", "7")):
        columns = prepared(tmp_path, table(["1.250"], separator, other))[1]
        assert prices(tmp_path / "t.csv", columns)[0] == 1.25


def test_a_label_follows_the_marks_of_the_other_columns(tmp_path):
    rows = [f"{n},5;" + f"{900 + 10 * n:,}".replace(",", ".") for n in range(80)]
    text = "\n".join(["size;price", *rows])
    columns = prepared(tmp_path, text, target="number", label="price")[1]
    labels = [row.label for row in read_rows(Sheet(str(tmp_path / "t.csv")), columns)]
    assert labels == list(range(900, 1700, 10))


def test_a_choice_by_custom_is_told(tmp_path, caplog):
    prepared(tmp_path, table(["1,250"]))
    assert "line 2: price is '1,250'" in caplog.text
    assert "is read with a decimal comma" in caplog.text


@pytest.mark.parametrize("cells", [["4G", "5G"], ["1st", "2nd"], ["3 kg", "4 lb"]])
def test_names_and_mixed_units_stay_categories(tmp_path, caplog, cells):
    assert "price" in prepared(tmp_path, table(cells))[1].categorical
    assert ("mixes values such as '3 kg' and '4 lb'" in caplog.text) == ("3 kg" in cells)


@pytest.mark.parametrize(
    ("trained", "cells", "message"),
    [
        (["2.5 kg"], ["3 kg", "3 lb"], "line 3: price is '3 lb', not a number in kg"),
        (["25%"], ["0.5"], "line 2: price is '0.5', not a number in %"),
        (["2.5"], ["1.250", "3,17"], "line 2: price is '1.250'.*'3,17' on line 3"),
        (["2.5"], ["1,250"], "line 2: price is '1,250', which could be 1.25 or 1250"),
        (["25"], ["1.250"], "line 2: price is '1.250', which could be 1.25 or 1250"),
    ],
)
def test_what_the_stored_form_does_not_cover_is_refused(tmp_path, trained, cells, message):
    columns = prepared(tmp_path, table(trained))[1]
    with pytest.raises(InputError, match=message):
        predicted(tmp_path, columns, cells)


def test_parquet_s_own_numbers_have_no_form(tmp_path):
    columns = prepared(tmp_path, table(["1.250,5 €"]))[1]
    rows = pa.table({"price": [1.125], "other": [7], "row": ["r"]})
    pq.write_table(rows, tmp_path / "new.parquet")
    assert prices(tmp_path / "new.parquet", columns) == [1.125]


def without_forms(typical):
    """As the first release stored it."""
    names = ("price", "other", "row", "label")
    scales = {"mean": (math.log1p(typical), 2), "std": (1, 1)}
    return Columns(names=names, label="label", numeric=names[:2], categorical=("row",), **scales)


@pytest.mark.parametrize(
    ("typical", "cells", "separator", "values"),
    [
        (2, ["1.250", "1,250", "2.5"], ",", [1.25, 1250, 2.5]),
        (2, ["1,250", "2,5"], ";", [1.25, 2.5]),
        (2, ["1.250", "2.5"], ";", [1.25, 2.5]),
        (900, ["1.250", "980,5"], ";", [1250, 980.5]),
        (900, ["1.250"], ";", [1250]),
    ],
)
def test_a_model_without_forms_reads_clean_files(tmp_path, typical, cells, separator, values):
    assert predicted(tmp_path, without_forms(typical), cells, separator) == values


CELLS = st.sampled_from(["1.250", "1,250", "3,17", "2.5", "1,250.50", "1.250,5", "12", "0,125"])
FORMS = [("", ""), (".", ""), (".", ","), (",", ""), (",", "."), None]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.lists(CELLS, min_size=2, max_size=3), st.sampled_from(FORMS), st.sampled_from(",;\t"))
def test_a_row_s_value_never_depends_on_its_neighbours(tmp_path_factory, cells, marks, separator):
    folder, columns = tmp_path_factory.getbasetemp(), without_forms(30)
    if marks:
        form = NumberForm(decimal=marks[0], thousands=marks[1])
        columns = columns.model_copy(update={"forms": (form, form)})
    try:
        together = predicted(folder, columns, cells, separator)
    except InputError as error:
        assert "new.csv, line" in str(error)
    else:
        assert together == [predicted(folder, columns, [cell], separator)[0] for cell in cells]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.integers(-(10**12), 10**12),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([".,", ",.", ". ", ",\xa0", ".'", ".", ","]),
    st.sampled_from(["", " kg", "%", " €"]),
)
def test_a_number_is_read_back_however_it_is_written(count, places, marks, unit):
    value = count / 10**places
    text = f"{value:,.{places}f}".translate({ord("."): marks[0], ord(","): marks[1:]})
    assert parse(text + unit) == (value, marks[0], "", unit.strip())
