import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from tests.data.sides import save
from tests.photos import made_up_photo
from tests.workloads.detection.sources import WRITERS, put, scenes, write_voc, xml
from thorflow.data.dataset import PreparedDataset
from thorflow.errors import InputError
from thorflow.workloads.detection.dataset import samples_of

MADE = scenes()


@pytest.fixture
def clean(tmp_path, prepared):
    write_voc(tmp_path / "clean", MADE)
    return prepared("clean")


@pytest.mark.parametrize("name", WRITERS)
def test_all_formats_give_one_fingerprint(tmp_path, prepared, rows, clean, name):
    WRITERS[name](tmp_path / "source", MADE)
    shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "source")
    for data in (prepared(), prepared(format=name), prepared("packed.zip")):
        assert (data.fingerprint, data.skipped, data.unused) == (clean.fingerprint, (), ())
    assert (data.train_samples, data.val_samples, data.classes) == (6, 3, ("blue box", "red"))
    written = [
        (*box, 0) for (split, _), (_, boxes) in MADE.items() if split == "train" for box in boxes
    ]
    assert rows(data) == sorted(written)


@pytest.mark.parametrize(
    ("name", "file", "change"),
    [
        (
            "table",
            "train_labels.csv",
            lambda t: "My boxes\n\n" + t.replace(",", ";").replace(".5", ",5"),
        ),
        (
            "table",
            "train_labels.csv",
            lambda t: (
                t.upper()
                .replace("\n", "\r\n")
                .replace("BLUE BOX", "blue box")
                .replace("RED", "red")
            ),
        ),
        (
            "yolo",
            "labels/train/t01.txt",
            lambda t: "\ufeff" + t.replace(".", ",").replace(" ", "\t") + "\n\n",
        ),
        ("yolo", "labels/train/t01.txt", lambda t: t.replace(" ", ", ")),
        ("yolo", "data.yaml", lambda t: "names: [red, blue box]"),
        (
            "voc",
            "Annotations/t01.xml",
            lambda t: t.replace("red", " Red ").replace("bndbox", "BndBox"),
        ),
        (
            "voc",
            "Annotations/t02.xml",
            lambda t: t.replace("red", "ｒｅｄ.").replace("e b", "e\xa0b").replace("1", "１"),
        ),
        ("cntk", "train_roi_file.txt", lambda t: t.replace(" |", ";").replace("\n", "|\n")),
        ("cntk", "train_img_file.txt", lambda t: "id path label\n" + t.replace("\t", "  ")),
    ],
)
def test_files_as_people_save_them(tmp_path, prepared, clean, name, file, change):
    WRITERS[name](tmp_path / "source", MADE)
    put(tmp_path / "source" / file, change((tmp_path / "source" / file).read_text()))
    assert prepared().fingerprint == clean.fingerprint


def test_bad_boxes_are_mended_or_left_out_and_listed(tmp_path, prepared, rows):
    write_voc(tmp_path / "source", MADE)
    odd = [
        (50, 40, 10, 20),
        (-9, 5, 99, 30),
        (5, 5, 5, 9),
        (90, 5, 99, 9),
        (1, "x", 5, 5),
        (10, 20, 50, 40),
    ]
    put(tmp_path / "source/Annotations/t00.xml", xml([("odd", *corners) for corners in odd]))
    data = prepared()
    assert [row[1:5] for row in rows(data) if row[0] == "odd"] == [(0, 5, 80, 30), (10, 20, 50, 40)]
    causes = ["reversed", "past the image", "no area", "outside", "no four numbers", "repeats"]
    assert len(data.mended) == 2
    for number, (notice, cause) in enumerate(
        zip(data.mended + data.unused, causes, strict=True), 1
    ):
        assert notice.path.endswith(f"t00.xml, object {number}") and cause in notice.reason


def test_a_changed_annotation_alone_is_a_change_and_reads_no_image(
    tmp_path, prepared, clean, caplog
):
    caplog.set_level("INFO")
    put(
        tmp_path / "clean/Annotations/t00.xml",
        xml([("red", 1, 2, 30, 40)], more="<difficult>1</difficult>"),
    )
    changed = prepared("clean")
    assert changed.fingerprint != clean.fingerprint
    assert changed.val_fingerprint == clean.val_fingerprint
    assert "Read 0 new or changed files of 9." in caplog.messages


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("is_drawn_upright", [True, False])
def test_boxes_stay_on_their_objects_under_exif_rotation(
    tmp_path, prepared, rows, orientation, is_drawn_upright
):
    write_voc(tmp_path / "source", MADE)
    stored, exif = Image.new("L", (80, 60)), Image.Exif()
    stored.paste(255, (8, 16, 32, 24))
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(file := tmp_path / "source/JPEGImages/t00.png", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(file))
    seen = upright if is_drawn_upright else stored
    put(tmp_path / "source/Annotations/t00.xml", xml([("spot", *seen.getbbox())], seen.size))
    assert rows(prepared())[-1] == ("spot", *upright.getbbox(), 0)


@pytest.mark.parametrize(
    ("size", "corners"), [((160, 120), (5, 5, 20, 20)), ((99, 60), (10, 10, 40, 40))]
)
def test_another_recorded_size_is_reported(tmp_path, prepared, rows, size, corners):
    write_voc(tmp_path / "source", MADE)
    put(tmp_path / "source/Annotations/t00.xml", xml([("spot", 10, 10, 40, 40)], size))
    data = prepared()
    assert rows(data)[-1] == ("spot", *corners, 0)
    assert "it is 80 × 60, but its annotation says {} × {}".format(*size) in data.mended[0].reason


def test_without_a_split_each_image_keeps_its_side(tmp_path, prepared, rows):
    for (_, name), (pixels, boxes) in scenes(20, 0).items():
        put(tmp_path / f"source/{name}.png", pixels)
        put(tmp_path / f"source/{name}.xml", xml(boxes))
    put(tmp_path / "source/unlabelled.png", np.zeros((9, 9, 3), np.uint8))
    first = prepared(validation_share=0.2)
    assert (first.train_samples, first.val_samples) == (16, 4)
    assert "unlabelled.png: no annotation" in first.unused[0].reason
    for file in (tmp_path / "source").glob("*.xml"):
        file.write_text(file.read_text().replace("blue box", "zebra"))
    assert sorted(r[1:] for r in rows(prepared(validation_share=0.2), "val")) == sorted(
        r[1:] for r in rows(first, "val")
    )


def test_splits_can_be_named(tmp_path, prepared, clean):
    swapped = prepared("clean", train_split="val", val_split="train")
    assert (swapped.train_samples, swapped.val_samples) == (3, 6)
    with pytest.raises(InputError, match=r"data\.val_split is holdout.*train, val"):
        prepared("clean", val_split="holdout")


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        (
            "coco",
            "annotations/instances_val2017.json",
            lambda t: t[:-9],
            "val2017.json is not sound JSON",
        ),
        (
            "coco",
            "annotations/instances_val2017.json",
            lambda t: json.dumps(json.loads(t) | {"images": [{}]}),
            "lacks a field",
        ),
        (
            "table",
            "val_labels.csv",
            lambda t: t.replace(".5", "") + 'v01.png,80,60,red,"1,250",1,9,9',
            "line 7.*thousands",
        ),
        (
            "table",
            "val_labels.csv",
            lambda t: t.replace("v0", "absent"),
            "absent0.png is not in the source",
        ),
        ("cntk", "test_roi_file.txt", lambda t: t + "2 |roiAndLabel 1 2 3", "line 4 has 3 numbers"),
        ("yolo", "data.yaml", lambda t: "names: []", "no known class"),
    ],
)
def test_bad_input_is_named(tmp_path, prepared, name, file, change, message):
    WRITERS[name](tmp_path / "source", MADE)
    put(tmp_path / "source" / file, change((tmp_path / "source" / file).read_text()))
    with pytest.raises(InputError, match=message):
        prepared()


def test_a_source_without_boxes_says_what_it_needs(tmp_path, prepared):
    put(tmp_path / "source/cats/1.png", np.zeros((9, 9, 3), np.uint8))
    with pytest.raises(InputError, match=r"has no boxes.*xmin"):
        prepared()


def test_copies_stay_on_one_side_and_are_counted_in_a_source_s_own_split(tmp_path, prepared):
    def write(split, number, name, change=lambda photo: photo):
        save(tmp_path / "source", {f"{split}/images/{name}.jpg": change(made_up_photo(number))})
        put(tmp_path / f"source/{split}/labels/{name}.txt", f"{number % 2} 0.5 0.5 0.4 0.4")

    for number in range(10):
        write("train", number, f"img{number}_jpg.rf.{1:032x}")
        write("train", number, f"img{number}_jpg.rf.{2:032x}", lambda photo: photo.rotate(40))
        write("train", number, f"mirrored{number}", ImageOps.mirror)
    data = prepared()
    dataset = PreparedDataset(f"{tmp_path}/store", data.fingerprint)
    train, val = (samples_of(dataset, split).groups for split in ("train", "val"))
    assert (len(set(train)), len(set(val)), len(val), data.duplicates) == (8, 2, 6, 0)

    write("valid", 0, "smaller", lambda photo: photo.resize((96, 72)))
    write("valid", 11, "other")
    assert prepared().duplicates == 1
