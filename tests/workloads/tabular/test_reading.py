import gzip
import math
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.workloads.tabular.made_up import HEADER, as_text, people, prepared
from thorflow.data.dataset import PreparedDataset
from thorflow.data.ledger import Ledger
from thorflow.data.sheet import Sheet
from thorflow.data.targets.target import Watcher
from thorflow.errors import InputError
from thorflow.report.dataset import report_dataset
from thorflow.settings import DataSettings, TableSettings
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.workloads.tabular.columns import recognise_columns
from thorflow.workloads.tabular.features import Records
from thorflow.workloads.tabular.kinds import with_kinds
from thorflow.workloads.tabular.rows import as_records, read_rows
from thorflow.workloads.tabular.workload import Tabular

ROWS = list(people(60))
CLEAN = as_text([HEADER, *ROWS])


def read(folder, data, name="t.csv", **settings):
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    columns = recognise_columns(Sheet(str(folder / name)), TableSettings(**settings), Ledger())
    columns = with_kinds(columns, [Sheet(str(folder / name))], TableSettings(**settings), Ledger())
    return columns, as_records(read_rows(Sheet(str(folder / name)), columns), columns)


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
        Tabular().prepare(
            str(tmp_path / "t.csv"),
            str(tmp_path / "store"),
            DataSettings(table=settings),
            Watcher(),
        )


def test_a_row_keeps_its_side_when_others_are_added(tmp_path, any_url):
    def held_out(count):
        (tmp_path / "t.csv").write_text(as_text([HEADER, *people(count)]))
        data = Tabular().prepare(str(tmp_path / "t.csv"), any_url, DataSettings(), Watcher())
        assert data.train_samples + data.val_samples == count
        records = Records(PreparedDataset(any_url, data.fingerprint), "val")
        return records.take(np.arange(records.count)).tobytes()

    fewer, more = held_out(300), held_out(400)
    assert more.startswith(fewer) and len(more) > len(fewer)


def test_a_clean_table_is_stored_as_by_the_first_release(tmp_path):
    """The gate recognises a row by its bytes. These are the sides that the first release gave."""
    rows = list(people(300))
    (tmp_path / "t.csv").write_text(as_text([HEADER, *rows]))
    columns = recognise_columns(Sheet(str(tmp_path / "t.csv")), TableSettings(), Ledger())
    sides = {"train": [HEADER], "val": [HEADER]}
    for cells, row in zip(rows, read_rows(Sheet(str(tmp_path / "t.csv")), columns), strict=True):
        draw = int(digest([0, str(row.numbers), row.categories])[:8], 16)
        sides["val" if draw < 0.1 * 2**32 else "train"].append(cells)
    for side, lines in sides.items():
        Folder(str(tmp_path)).write(f"source/{side}.csv", as_text(lines).encode())
    for source in ("source", "t.csv"):  # The second keeps the sides of the stored dataset.
        data = Tabular().prepare(str(tmp_path / source), str(tmp_path), DataSettings(), Watcher())
        train, val = PreparedDataset(str(tmp_path), data.fingerprint).splits.values()
        assert train["shards"][0].startswith("2a08457ace5d5ff2")
        assert val["shards"][0].startswith("75655768359175ab")
    counted = Counter(train["per_class"]) + Counter(val["per_class"])
    assert counted == Counter(row[3] for row in rows)
    assert sum(val["per_class"].values()) == data.val_samples


@pytest.mark.parametrize(
    ("clean", "other"),
    [
        (CLEAN, as_text([HEADER, *ROWS], end=",\n")),
        (CLEAN, as_text([HEADER, *ROWS], ";", ";;;\r\n")),
        (CLEAN, as_text([HEADER]) + as_text(ROWS, end=",\n")),
        (CLEAN, as_text([HEADER], end=",\n") + as_text(ROWS)),
        (as_text(ROWS), as_text(ROWS, end=",\n")),
    ],
    ids=["each line", "several", "not the header", "only the header", "no header"],
)
def test_a_separator_at_the_end_of_lines_gives_the_same_dataset(tmp_path, clean, other):
    assert prepared(tmp_path, other, "other.csv")[0].fingerprint == (
        prepared(tmp_path, clean)[0].fingerprint
    )


def test_parquet_gives_the_same_rows(tmp_path):
    age, town, spent, bought = zip(*ROWS, strict=True)
    columns = {
        "age": list(map(int, age)),
        "town": pa.array([None if name == "?" else name for name in town]).dictionary_encode(),
        "spent": [float(cell or "nan") for cell in spent],
        "visits": [[1, 2]] * len(ROWS),
        "bought": bought,
        "__index_level_0__": range(len(ROWS)),
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=7)
    data = prepared(tmp_path, None, "t.parquet")[0]
    assert data.fingerprint == prepared(tmp_path, CLEAN)[0].fingerprint

    whole = (tmp_path / "t.parquet").read_bytes()
    for damaged in (whole[:-20], whole[:4] + bytes(200) + whole[204:]):
        (tmp_path / "t.parquet").write_bytes(damaged)
        with pytest.raises(InputError, match=r"t\.parquet is damaged"):
            prepared(tmp_path, None, "t.parquet")


def test_a_damaged_listing_means_preparing_again(tmp_path):
    data = prepared(tmp_path, CLEAN)[0]
    (listing,) = (tmp_path / "store/listings").iterdir()
    listing.write_bytes(listing.read_bytes()[:50])
    assert prepared(tmp_path, None)[0] == data


def test_an_earlier_reader_s_listing_is_not_trusted(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "thorflow")
    with monkeypatch.context() as earlier:
        earlier.setattr("thorflow.data.prepare._READER_VERSION", 1)
        prepared(tmp_path, CLEAN)
    prepared(tmp_path, None)
    assert "unchanged" not in caplog.text
    prepared(tmp_path, None)
    assert "unchanged" in caplog.text


def test_a_zip_with_other_names_and_another_encoding_gives_the_same_rows(tmp_path):
    text = CLEAN.replace("Oslo", "Tromsø")
    (plain := tmp_path / "plain").mkdir()
    (tmp_path / "packed/data").mkdir(parents=True)
    for name, other in (("train.csv", "learn.csv"), ("val.csv", "check.csv")):
        (plain / name).write_text(text)
        (tmp_path / "packed/data" / other).write_text(text, "cp1252")
    (tmp_path / "packed/data/learn-old.csv").write_text("nonsense")
    archive = shutil.make_archive(str(tmp_path / "packed"), "zip", tmp_path / "packed")
    store = str(tmp_path / "store")
    settings = {"train_split": "learn", "val_split": "check", "exclude": "*-old.csv"}
    with pytest.raises(InputError, match=r"learn\.csv is not UTF-8 text.*data\.encoding"):
        Tabular().prepare(archive, store, DataSettings(**settings), Watcher())

    data = Tabular().prepare(archive, store, DataSettings(**settings, encoding="cp1252"), Watcher())
    clean = Tabular().prepare(str(plain), store, DataSettings(), Watcher())
    assert data.fingerprint == clean.fingerprint
    assert [entry.reason for entry in data.unused] == ["left out by data.exclude"]
    assert "Tromsø" in Path(data.example_image).read_text()
    report = report_dataset(Tabular(), store, data, archive)[1]
    assert "Columns" in [table.title for table in report.tables]
