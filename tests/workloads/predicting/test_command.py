"""`thorflow predict` on folders, archives and URLs, and its output files."""

import csv
import functools
import http.server
import io
import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import encode
from tests.workloads.predicting.models import chances, photo
from thorflow.cli.main import main
from thorflow.cli.prediction_files import prediction_file
from thorflow.storage.folder import Folder
from thorflow.workloads.classification.predictor import ImageClassifier
from thorflow.workloads.predictions import Predictions

NAMES = ["=cmd.png", "A.PNG", "b/c [1].png", "b/d/é.png"]


@pytest.fixture
def predict(pets, capsys):
    for seed, name in enumerate(NAMES):
        Folder("photos").write(name, encode(photo(seed)))

    def command(*words, status=0):
        ended = main(["predict", "pets@latest", *words, "--device", "CPU", "--json"])
        output, command.log = capsys.readouterr()
        assert ended == status, command.log
        return json.loads(output)

    return command


@pytest.fixture
def expected(pets):
    return [pytest.approx(chances(pets.predict(photo(seed))), abs=1e-6) for seed in range(4)]


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "gztar"])
def test_a_folder_or_archive_gives_its_images_in_order(predict, expected, kind):
    for other in ("notes.txt", "b/labels.csv", "._A.PNG", ".DS_Store"):
        Path("photos", other).write_text("not an image")
    source = "photos/" if kind == "folder" else Path(shutil.make_archive("p", kind, "photos")).name
    result = predict(source)
    prefix = source if kind == "folder" else f"{source}@/"
    assert [each["image"] for each in result["predictions"]] == [prefix + name for name in NAMES]
    assert list(map(chances, result["predictions"])) == expected
    assert (result["count"], result["failed"]) == (4, 0)
    assert "2 file(s) left out" in result["skipped"][0]["reason"] in predict.log


def test_the_store_is_not_searched(predict):
    Folder("thorflow-store/builtin").write("0.png", encode(photo(0)))
    assert predict(".")["count"] == 4


def test_it_reads_from_a_web_server(predict, expected):
    shutil.make_archive("p", "zip", "photos")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.getcwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        result = predict(f"{site}/photos/A.PNG", f"{site}/no.png", f"{site}/p.zip", status=1)
        server.shutdown()
    assert list(map(chances, result["predictions"])) == [expected[1], *expected]
    assert [each["path"] for each in result["skipped"]] == [f"{site}/no.png"]


def test_it_reads_and_writes_any_url_and_never_overwrites(predict, expected, any_url):
    folder = Folder(any_url)
    for name in NAMES:
        folder.write(f"in/{name}", Path("photos", name).read_bytes())
    words = [f"{any_url}/in", "--output", f"{any_url}/new/out.jsonl"]
    result = predict(*words)
    assert (result["count"], result["output"]) == (4, words[-1]) and "predictions" not in result
    written = folder.read("new/out.jsonl")
    lines = list(map(json.loads, written.splitlines()))
    assert [each["image"] for each in lines] == [f"{any_url}/in/{name}" for name in NAMES]
    assert list(map(chances, lines)) == expected
    assert "exists" in predict(*words, status=2)["error"]
    assert folder.read("new/out.jsonl") == written


def test_what_cannot_be_read_is_named_and_the_rest_is_done(predict):
    Path("photos/cut.jpg").write_bytes(encode(photo(0), "JPEG")[:700])
    Path("photos/empty.png").touch()
    Path("photos/gone.png").symlink_to("nowhere")
    Path("photos/half.zip").write_bytes(b"PK\x03\x04")
    Path("photos/b/loop").symlink_to("..")
    os.mkfifo("photos/pipe.png")
    result = predict("photos", "absent.jpg", "--output", "out.csv", status=1)
    bad = {"cut.jpg", "empty.png", "gone.png", "half.zip", "loop", "pipe.png", "absent.jpg"}
    assert (result["count"], result["failed"]) == (4, len(bad))
    assert {Path(each["path"]).name for each in result["skipped"]} == bad
    assert all(name in predict.log for name in bad)
    assert len(Path("out.csv").read_text().splitlines()) == 1 + 4


def test_archives_nest_only_so_deep(predict):
    data, name = encode(photo(0)), "a.png"
    for depth in range(1, 5):
        with zipfile.ZipFile(f"{depth}.zip", "w") as archive:
            archive.writestr(name, data)
        data, name = Path(f"{depth}.zip").read_bytes(), f"{depth}.zip"
    assert predict("3.zip")["predictions"][0]["image"] == "3.zip@/2.zip@/1.zip@/a.png"
    assert "limit of 64 folders or 3 archives" in predict("4.zip", status=2)["error"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("no.jpg --output o.csv", "Can't read the image no.jpg: there is no such file."),
        ("no.jpg nor.jpg --output o.csv", "Nothing could be read. Can't read the image no.jpg"),
        ("phots --output o.csv", "Can't read the image phots: there is no such file."),
        ("thorflow-store/models --output o.csv", "thorflow-store/models has no images."),
        ("photos --output o.xlsx", "--output is o.xlsx, but must end in .csv"),
        ("photos --output photos/A.PNG/o.csv", "Can't write to photos/A.PNG/o.csv"),
        ("photos memory://me:hunter2@a/b.png --output o.csv", "A URL holds a password"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_no_file(predict, line, message):
    assert predict(*line.split(), status=2)["error"].startswith(message)
    assert not list(Path().glob("o.*")) and "hunter2" not in predict.log


def test_an_interrupt_keeps_what_was_written_and_says_so(predict, monkeypatch):
    def interrupted(self, inputs, omissions, batches=ImageClassifier.batches):
        yield from batches(self, inputs, omissions)
        raise KeyboardInterrupt

    monkeypatch.setattr(ImageClassifier, "batches", interrupted)
    assert predict("photos", "--output", "o.jsonl", status=1) == {"error": "Interrupted."}
    assert "o.jsonl is unfinished" in predict.log
    assert len(Path("o.jsonl").read_text().splitlines()) == 4


def test_the_csv_has_five_classes_and_no_formula(predict, monkeypatch):
    Path(os.fsdecode(b"photos/\xff.png")).write_bytes(encode(photo(0)))
    first = predict("photos/=cmd.png")["predictions"][0]
    store = os.path.abspath("thorflow-store")
    monkeypatch.chdir("photos")
    predict("=cmd.png", ".", "--store", store, "--output", "../o.CSV")
    with open("../o.CSV", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["image"], rows[-1]["image"]) == ("'=cmd.png", "./\\udcff.png")
    marked = {"=1+1": "'=1+1", "-": "'-"}
    for suffix, top in zip(["", "_2", "_3", "_4", "_5"], first["top"], strict=True):
        assert rows[0][f"label{suffix}"] == marked.get(top["label"], top["label"])
        assert float(rows[0][f"probability{suffix}"]) == pytest.approx(top["probability"])


@given(st.text("=+-@＝'\t\r\n ;,\"a1", max_size=5))
def test_any_text_is_inert_and_can_be_had_back(text):
    folder = Folder("memory://predictions")
    folder.delete("o.csv")
    with prediction_file(folder.url_of("o.csv"), Predictions(), ()) as write:
        write({"label": text, "number": -1.5})
    _, (cell, number) = csv.reader(io.StringIO(folder.read("o.csv").decode(), newline=""))
    assert not cell.lstrip().startswith(tuple("=+-@＝"))
    assert (cell.removeprefix("'"), number) == (text, "-1.5")


def test_without_options_it_prints_a_line_for_each(predict, capsys):
    assert main(["predict", "pets@latest", "photos", "--device", "CPU"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.partition(": ")[0] for line in lines] == [f"photos/{name}" for name in NAMES]


def test_a_reader_that_leaves_early_causes_no_traceback(predict):
    reading, writing = os.pipe()
    os.close(reading)
    command = [Path(sys.executable).with_name("thorflow"), "predict", "pets@latest", "photos"]
    run = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (run.returncode, run.stderr) == (1, "")


def test_control_characters_in_a_name_are_shown_and_not_obeyed(pets, tmp_path, capsys):
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd/a\nb\x1b[2J.png").write_bytes(encode(photo(0)))
    (tmp_path / "odd/c\nd\x1b[2J.png").write_bytes(b"no image")
    assert main(["predict", "pets@latest", "odd"]) == 1
    output, log = capsys.readouterr()
    assert output.startswith("odd/a\\nb\\x1b[2J.png: ") and output.count("\n") == 1
    assert "odd/c\\nd\\x1b[2J.png" in log and "\x1b" not in log
