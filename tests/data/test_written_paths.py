"""A path finds its image in the same way, whichever kind of label file it stands in."""

import json
import unicodedata

import pytest

from tests.data.test_by_products import photo
from tests.workloads.detection.exports import as_csv
from thorflow.data.prepare import prepare
from thorflow.data.targets.target import Watcher
from thorflow.settings import DataSettings
from thorflow.workloads.catalog import workload_named

NAMES = [f"é {n}" for n in range(10)]
SPELLINGS = {
    "plain": "photos/{}.png".format,
    "backslashes": ".\\photos\\{}.png".format,
    "capitals": lambda name: f"photos/{name}.png".upper(),
    "no ending": "photos/{}".format,
    "another ending": "photos/{}.jpg".format,
    "no folder": "{}.png".format,
    "from a Mac": lambda name: unicodedata.normalize("NFD", f"photos/{name}.png"),
    "escaped": lambda name: f"photos/%C3%A9%20{name[-1]}.png",
    "underscores": lambda name: f"photos/é_{name[-1]}.png",
    "another machine": "C:\\Users\\x\\photos\\{}.png".format,
    "a file URL": lambda name: f"file:///home/x/photos/%C3%A9%20{name[-1]}.png",
    "an upload": "/data/upload/1/0a1b2c3d-{}.png".format,
    "local files": "/data/local-files/?d=photos/{}.png".format,
    "CNTK": ".../photos/{}.png".format,
}


def table(paths):
    rows = [(path, "ab"[n % 2]) for n, path in enumerate(paths)]
    return {"labels.csv": as_csv([("path", "label"), *rows])}


def coco(paths):
    content = {
        "images": [{"id": n, "file_name": path} for n, path in enumerate(paths)],
        "annotations": [
            {"id": n, "image_id": n, "category_id": 1, "bbox": [2, 2, 9, 9]}
            for n in range(len(paths))
        ],
        "categories": [{"id": 1, "name": "a"}],
    }
    return {"boxes.json": json.dumps(content)}


@pytest.mark.parametrize(("workload", "labels"), [("classification", table), ("detection", coco)])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_image_is_found(write, store, workload, labels, spelling):
    files = {f"photos/{name}.png": photo(str(n)) for n, name in enumerate(NAMES)}
    source = write(files | labels(list(map(SPELLINGS[spelling], NAMES))))
    data = workload_named(workload).prepare(source, store, DataSettings(), Watcher())
    assert (data.train_samples + data.val_samples, data.skipped) == (10, ())


def test_a_table_finds_folders_by_like_names_and_says_so(write, store):
    files = {unicodedata.normalize("NFD", f"é/{n}.png"): photo(str(n)) for n in range(10)}
    data = prepare(write(files | table([f"é/{n}.png" for n in range(10)])), store)
    assert data.files.samples == 10
    assert sum("line 2: é/0.png is taken for" in each for each in data.decisions) == 1


@pytest.mark.parametrize("stranger", ["photos/0.png", "others/0.jpg", "0.jpg"])
def test_a_missing_file_s_label_goes_to_no_other(write, store, stranger):
    files = {f"photos/{n}.jpg": photo(str(n)) for n in range(1, 20)} | {stranger: photo("0")}
    data = prepare(write(files | table([f"photos/{n}.jpg" for n in range(20)])), store)
    assert data.train_samples + data.val_samples == 19
    assert [each.reason for each in data.skipped] == ["the file is missing (labels.csv, line 2)"]
