"""Label files lose no row, and say which ones are not data."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.layouts import CLASSES, ROWS, class_folders, flat, lines, maps, of, table
from thorflow.data.ledger import Ledger
from thorflow.data.prepare import prepare
from thorflow.data.readers.class_names import parse_class_names
from thorflow.errors import InputError
from thorflow.settings import SourceSettings
from thorflow.storage.folder import Folder

FLAT_VAL = {name: data for name, data in class_folders().items() if name.startswith("train")}
FLAT_VAL |= {f"val/{name}": data for name, _, data in of("val")}
TABLE = table("path,label,split", "{name},{word},{split}").decode()


@pytest.fixture
def prepared(tmp_path_factory):
    def of_files(files):
        root = tmp_path_factory.mktemp("labels")
        for name, data in files.items():
            Folder(str(root / "source")).write(name, data.encode() if type(data) is str else data)
        return prepare(str(root / "source"), str(root / "store"))

    return of_files


def renamed(files, old, new):
    return {name.replace(old, new): data for name, data in files.items()}


@pytest.mark.parametrize(("name", "cell"), [("Total.png", "Total"), ("# 1.png", "# 1.png")])
def test_a_file_may_be_called_total_or_start_like_a_comment(prepared, name, cell):
    images = renamed(flat(""), "00.png", name)
    in_maps = maps("{name}\t{label}")
    in_maps["train_map.txt"] = lines("{name}\t{label}", "train").replace("00.png", cell)
    in_flat = renamed(FLAT_VAL, "09.png", name)
    for files in (
        images | {"all.csv": TABLE.replace("00.png", cell)},
        images | in_maps,
        in_flat | {"val.csv": lines("{name},{word}").replace("09.png", cell)},
    ):
        data = prepared(files)
        assert (data.train_samples, data.val_samples, data.skipped) == (9, 4, ())


@pytest.mark.parametrize("name", ["Total", "# 1 plan"])
def test_so_may_a_class(prepared, name):
    text = table("label,path,split", "{word},{name},{split}").decode().replace("n01", name)
    data = prepared(flat("") | {"all.csv": text + "# n02,00.png,train\n"})
    assert (data.train_samples, set(data.classes)) == (9, {name, "n02", "n03"})
    assert parse_class_names(io.StringIO(f"# pets\ncat\t0\n{name}\t1\n"), "map", Ledger()) == (
        "cat",
        name,
    )
    assert parse_class_names(io.StringIO(f'# pets\ncat\n"{name}"\n'), "list", Ledger()) == (
        "cat",
        name,
    )


def test_rows_that_are_left_out_are_counted(prepared, caplog):
    text = f"My pets\n{TABLE}# 00.png,n01,val\nPath,Label,Split\n,,\nTotal,13,\n"
    data = prepared(flat("") | {"all.csv": text})
    assert data.fingerprint == prepared(flat("") | {"all.csv": TABLE}).fingerprint
    reasons = {"title": 1, "comment": 16, "repeated header": 17, "empty": 18, "totals": 19}
    for reason, line in reasons.items():
        assert f"all.csv: 1 row left out ({reason}): line {line}." in caplog.text

    prepared(FLAT_VAL | {"val.txt": lines("{name} {word}") + "gone.png n01\n"})
    assert "val.txt: 1 row left out (no image of this folder with a label): line 5" in caplog.text
    prepared(flat("") | maps("{name}\t{label}") | {"val_map.txt": "# a\n09.png\t0\nSum\t0\n"})
    assert "val_map.txt: 1 row left out (totals): line 3" in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        flat("") | {"all.csv": TABLE.replace("01.png,n01,", '01.png,n01,"')},
        FLAT_VAL | {"val.csv": "a,b\n" + lines("{name},{word}").replace("10.png,", '10.png,"')},
    ],
)
def test_an_open_quote_is_an_error_with_its_line(prepared, files):
    with pytest.raises(InputError, match="csv, line 3: a quote is left open"):
        prepared(files)


@pytest.mark.parametrize("pattern", ['{name},"{word}"', "{name}|{word}|", "{word};{name}"])
def test_a_flat_folder_s_label_may_hold_a_separator(prepared, pattern):
    files = renamed(FLAT_VAL, "n01", "black, white")
    data = prepared(files | {"val.csv": lines(pattern).replace("n01", "black, white")})
    assert (data.val_samples, data.classes[0]) == (4, "black, white")


def test_parquet_lists_images_too(prepared):
    rows = [{"path": name, "label": CLASSES[label], "split": s} for s, name, label, _ in ROWS]
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
    data = prepared(flat("") | {"all.parquet": file.getvalue()})
    assert data.fingerprint == prepared(flat("") | {"all.csv": TABLE}).fingerprint


NUMBERED = table("path,label,split", "{name},{label},{split}").decode()
LENIENT = SourceSettings(unusable_share=0.2)


@pytest.mark.parametrize("gap", ["", "NaN", "n/a", "#DIV/0!"])
def test_a_gap_is_no_class_nor_makes_a_title_of_the_first_row(write, store, gap):
    text = lines("{name},{label}", "train").replace("00.png,0", f"00.png,{gap}")
    source = write(flat("") | {"train.csv": text, "val.csv": lines("{name},{label}")})
    data = prepare(source, store, settings=LENIENT)
    assert data.classes == ("0", "1", "2")
    assert [file.reason for file in data.skipped] == ["it has no label (train.csv, line 1)"]


def test_a_word_among_numbered_labels_is_pointed_out(prepared):
    files = flat("") | {"all.csv": NUMBERED.replace("00.png,0", "00.png,about 0")}
    assert prepared(files).warnings[0].endswith("classes too: about 0.")
    with pytest.raises(InputError, match="line 2: the label about 0 is neither a number"):
        prepared(files | {"classes.txt": "a\nb\nc\n"})
    wide = prepared(flat("") | {"all.csv": NUMBERED.replace("00.png,0", "00.png,０")})
    assert wide.classes == ("0", "1", "2")


def test_a_class_file_s_name_may_not_span_lines():
    with pytest.raises(InputError, match="line 2: a quote is left open"):
        parse_class_names(io.StringIO('cat\n"sea\nlion"\n'), "classes.txt", Ledger())


def test_a_flat_folder_s_ids_may_come_second(prepared):
    data = prepared(FLAT_VAL | {"val.csv": "kind,id\n" + lines("{word},{bare}")})
    usual = prepared(FLAT_VAL | {"val.csv": lines("{name},{word}")})
    assert (data.val_samples, data.fingerprint) == (4, usual.fingerprint)


@pytest.mark.parametrize("spelling", ["N01", "n01.", "\uff4e01"])
def test_a_class_with_two_spellings_is_warned_of(prepared, spelling):
    text = "id,kind\n" + lines("{bare},{word}", "train").replace("n01", spelling, 1)
    data = prepared({f"train/{name}": data for name, _, data in of("train")} | {"labels.csv": text})
    assert any(repr(spelling) in each for each in data.warnings), data
