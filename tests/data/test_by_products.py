"""Nothing becomes a classifier's sample or class by accident."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.data.layouts import zipped
from tests.photos import made_up_photo
from tests.support import encode
from tests.workloads.detection.exports import as_csv, save_workbook
from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.data.targets.target import Watcher
from thorflow.errors import InputError
from thorflow.settings import SourceSettings

LABELS = {f"p{n}.png": ("bolt", "nut")[n % 2] for n in range(8)}


def photo(name):
    return encode(
        np.random.default_rng(list(name.encode())).integers(0, 256, (16, 16, 3), np.uint8)
    )


def photos(pattern):
    return {
        pattern.format(name=n, stem=n[:-4], label=label): photo(n) for n, label in LABELS.items()
    }


def masks(pattern):
    return dict.fromkeys(photos(pattern), encode(np.eye(16, dtype=np.uint8)))


def labelled(store, data):
    sides = map(PreparedDataset(store, data.fingerprint).samples, ("train", "val"))
    return {
        (n, data.classes[c]) for side in sides for n, c in zip(side.ids, side.labels, strict=True)
    }


@pytest.fixture
def clean(write, tmp_path):
    source = write(photos("{label}/{name}"), str(tmp_path / "clean"))
    return labelled(other := str(tmp_path / "other store"), prepare(source, other))


@pytest.mark.parametrize(
    "pattern", ["{label}/{stem}_mask.png", "{label}/masks/{name}", "{label}/{stem}.png"]
)
def test_masks_beside_their_photos_are_left_out(write, store, pattern):
    data = prepare(write(photos("{label}/{stem}.jpg") | masks(pattern)), store)
    assert (data.files.samples, data.files.left_out, data.files.total) == (8, 8, 16)
    assert data.unused[0].reason.endswith("a mask or preview of a photo")


def test_a_class_may_be_called_mask_or_runs(write, store):
    files = {f"{c}/{n}.png": photo(f"{c}{n}") for c in ("mask", "photo", "runs") for n in range(4)}
    data = prepare(write(files), store)
    assert (data.classes, data.files.samples) == (("mask", "photo", "runs"), 12)


@pytest.mark.parametrize("folder", ["runs/classify/train", "no_label", "Unlabeled"])
def test_a_tool_s_folders_are_no_classes(write, store, clean, folder):
    data = prepare(write(photos("{label}/{name}") | {f"{folder}/1.png": photo("1")}), store)
    assert labelled(store, data) == clean
    assert folder.split("/")[0] in data.unused[0].path


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            photos("images/train/{name}") | masks("annotations/train/{stem}_mask.png"),
            "segmentation",
        ),
        (photos("train/imgs/{name}") | masks("train/masks/{name}"), "segmentation"),
        (photos("images/{name}") | {"labels/p0.txt": "0 .5 .5 .1 .1"}, "faster-rcnn"),
        (
            {f"{n}.png": photo(str(n)) for n in range(24)}
            | {
                "labels.csv": as_csv([("file", "label"), *((f"{n}.png", n / 8) for n in range(24))])
            },
            "target is a number",
        ),
        (
            photos("{name}")
            | {"labels.csv": as_csv([("file", "label"), *LABELS.items()]) + "p9.png,ｎｕｔ."},
            "line 10: the class ｎｕｔ. was spelled nut before",
        ),
    ],
)
def test_another_task_or_a_misspelt_class_is_refused_by_name(write, store, files, message):
    with pytest.raises(InputError, match=message):
        prepare(write(files), store)


def test_a_workbook_s_labels_outrank_the_folders(write, store, clean):
    source = write({f"day{n // 4}/{name}": photo(name) for n, name in enumerate(LABELS)})
    rows = [(f"day{n // 4}/{name}", LABELS[name]) for n, name in enumerate(LABELS)]
    save_workbook(Path(source, "labels.xlsx"), [["Our parts"], [], ["File", "Label"], *rows])
    write({"~$labels.xlsx": "Excel's lock", "notes.md": "Parts"})
    data = prepare(source, store)
    assert labelled(store, data) == clean
    assert (data.files.annotations, data.files.left_out, data.files.total) == (1, 1, 10)


def choices(name):
    result = [{"type": "choices", "from_name": "choice", "value": {"choices": [LABELS[name]]}}]
    return {
        "data": {"image": f"/data/upload/1/0a1b2c3d-{name}"},
        "annotations": [{"result": result}],
    }


TAGS = "".join(f'<image name="{n}"><tag label="{label}"/></image>' for n, label in LABELS.items())
CHOSEN = [(1, 1, label, f"/data/upload/1/0a1b2c3d-{name}") for name, label in LABELS.items()]


@pytest.mark.parametrize(
    "labels",
    [
        {"annotations.xml": f'<annotations>{TAGS}<image name="new.png"/></annotations>'},
        {"project.json": json.dumps(list(map(choices, LABELS)))},
        {"project.csv": as_csv([("annotation_id", "annotator", "choice", "image"), *CHOSEN])},
        {
            f"{name[:-4]}.json": json.dumps({"shapes": [], "flags": {label: True, "Other": False}})
            for name, label in LABELS.items()
        },
    ],
    ids=["cvat", "label studio", "label studio's table", "labelme"],
)
def test_a_tool_s_tags_are_classes(write, store, clean, labels):
    data = prepare(write(photos("{name}") | {"new.png": photo("new")} | labels), store)
    assert labelled(store, data) == clean
    assert (data.files.annotations, data.files.left_out) == (len(labels), 1)


def zip_without_flag(names, encoding):
    stand_ins = {name: chr(65 + n) * len(name.encode(encoding)) for n, name in enumerate(names)}
    data = zipped(
        {f"{stand_ins[name]}/{n}.png": photo(f"{name}{n}") for name in names for n in range(3)}
    )
    for name, stand_in in stand_ins.items():
        data = data.replace(f"{stand_in}/".encode(), name.encode(encoding) + b"/")
    return data


@pytest.mark.parametrize(
    ("names", "encoding"),
    [(("café", "thé vert"), "utf-8"), (("螺栓", "螺母"), "gbk"), (("café", "thé vert"), "cp850")],
)
def test_a_zip_s_names_are_utf_8_unless_the_setting_says(write, store, names, encoding):
    source = write({"photos.zip": zip_without_flag(names, encoding)})
    if encoding != "utf-8":
        with pytest.raises(InputError, match=r"names in .*photos\.zip.*data\.encoding"):
            prepare(source, store)
    assert prepare(source, store, settings=SourceSettings(encoding=encoding)).classes == names


def test_a_source_of_nothing_but_copies_gets_a_report_and_no_run(write, store):
    copies = [made_up_photo(n % 2).resize((120 + n, 90)) for n in range(4)]
    source = write({f"{'ab'[n % 2]}/{n}.png": encode(copy) for n, copy in enumerate(copies)})
    data = prepare(source, store, watcher=Watcher(only_looks=True))
    assert data.duplicates == data.val_samples == 2
    with pytest.raises(InputError, match="too few images to hold any out"):
        prepare(source, store)
