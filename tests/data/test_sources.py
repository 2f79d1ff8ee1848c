import io
import tarfile

import numpy as np
import pytest

from tests.data import layouts
from tests.data.layouts import (
    CLASSES,
    EXPECTED,
    IMAGES,
    LAYOUTS,
    contents,
    flat,
    imagenet,
    lines,
    maps,
    tar,
    zipped,
)
from tests.s3 import new_bucket
from thorflow.data.dataset import PreparedDataset
from thorflow.data.images import read_image
from thorflow.data.ledger import Ledger
from thorflow.data.prepare import prepare
from thorflow.data.readers.class_names import parse_class_names
from thorflow.data.sources.volumes import Files, Span
from thorflow.errors import InputError
from thorflow.settings import Preprocessing, SourceSettings


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_source_gives_the_same_images_and_labels(write, store, layout, monkeypatch):
    source = write(LAYOUTS[layout])
    data = prepare(source, store)
    assert data.skipped == ()
    assert contents(store, data) == EXPECTED
    assert read_image(data.example_image).size == (32, 32)
    assert contents(store, prepare(source, store, validation_only=True)) == EXPECTED[9:]

    monkeypatch.delattr(Files, "read_range")
    monkeypatch.delattr(Span, "open")
    assert prepare(source, store) == data


@pytest.mark.parametrize("layout", ["ImageNet, devkit", "maps with ids into a zip", "WebDataset"])
def test_the_same_from_s3(write, store, layout, s3_port):
    source = write(LAYOUTS[layout], f"{new_bucket()}/source")
    assert contents(store, prepare(source, store)) == EXPECTED


def test_mindrecord_gives_them_too(tmp_path, store):
    (tmp_path / "source").mkdir()
    layouts.write_mindrecords(tmp_path / "source")
    assert contents(store, prepare(str(tmp_path / "source"), store)) == EXPECTED


def test_grey_idx_images_become_rgb_and_numbered_classes_keep_their_order(write, store):
    data = prepare(write(layouts.idx(channels=0)), store)
    assert data.classes == tuple(CLASSES)
    grey = [(s, CLASSES[label], bytes(pixels[..., :1].repeat(3, 2))) for s, label, pixels in IMAGES]
    assert contents(store, data) == sorted(grey)


def test_a_class_may_be_called_train(write, store):
    files = {
        f"{('bus', 'train', 'test tube')[label]}/{n}": data for _, n, label, data in layouts.ROWS
    }
    assert prepare(write(files), store).classes == ("bus", "test tube", "train")


def test_a_missing_image_is_listed_with_its_line(write, store):
    files = flat() | maps("images/{name}\t{label}")
    del files["images/04.png"]
    source = write(files)
    (skipped,) = prepare(source, store, settings=SourceSettings(unusable_share=0.2)).skipped
    assert skipped.path == f"{source}/images/04.png"
    assert skipped.reason == "the file is missing (train_map.txt, line 5)"


def test_a_spreadsheet_s_sum_is_no_image(write, store):
    files = flat() | maps("images/{name}\t{label}")
    files["train_map.txt"] += b"\nTotal\t12\n"
    assert prepare(write(files), store).skipped == ()


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_mean_file_gives_the_default_mean(write, store, interleaved):
    image = np.linspace(-5, 5, 16).reshape(4, 4, 1) + np.array([51, 102, 204])
    values = " ".join(
        map(str, (image[..., ::-1] if interleaved else image.transpose(2, 0, 1)).ravel())
    )
    xml = (
        '<?xml version="1.0" ?>\r\n<opencv_storage><Channel>3</Channel><Row>4</Row><Col>4</Col>'
        f"<MeanImg><data>{values}</data></MeanImg></opencv_storage>"
    )
    data = prepare(write(LAYOUTS["maps"] | {"CIFAR-10_mean.xml": xml.encode()}), store)
    dataset = PreparedDataset(store, data.fingerprint)
    assert dataset.preprocessing(Preprocessing()).mean == (0.2, 0.4, 0.8)
    assert dataset.preprocessing(Preprocessing(mean=(0, 0, 0))).mean == (0, 0, 0)


def link_to(target):
    buffer, member = io.BytesIO(), tarfile.TarInfo("train/cat/link.png")
    member.type, member.linkname = tarfile.SYMTYPE, target
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(member)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.zip": zipped({"../x.png": b""})}, "outside the archive: ../x.png"),
        ({"a.tar": tar({"/x.png": b""})}, "outside the archive: /x.png"),
        ({"a.tar": link_to("../../../x.png")}, "outside the archive: train/cat/link.png"),
        ({"a.tar": tar(layouts.class_folders())[:-14000]}, "a.tar is damaged"),
        ({"a.tgz": tar(layouts.class_folders(), "gz")[:-500]}, "a.tgz is damaged"),
        ({"a.zip": b"<html>"}, "a.zip is damaged"),
        (flat(""), "no labels file"),
        (imagenet({"val_ground_truth.txt": lines("{id}").encode()}), "devkit"),
        (imagenet({"val_labels.txt": b"n01\nn02\n"}), "each of the 4 images. It has 2 lines"),
        (flat() | maps("images/{name}\t{id}"), "train_map.txt, line 3: the label is 3"),
        (flat() | maps("images/{name}\t{word}"), "train_map.txt, line 1: expected a path"),
        (
            {"a.csv": b"path,label\n00.png,Cat\n01.png,cat\n"},
            "line 3: the class cat was spelled Cat",
        ),
        ({"a.csv": b"path,label\n00.png,black, white\n"}, "line 2 has more than 2 cells"),
        ({"a.csv": "path,label\n00.png,café\n".encode("cp1252")}, "Save it as UTF-8"),
        ({"a.csv": b"x,y,z\n1,2,3\n"}, "column `path`"),
        ({"data_batch_1": b"", "test_batch": b""}, "pickled"),
        (layouts.cifar() | {"test_batch.bin": bytes(3000)}, "cut short"),
        (layouts.idx() | {"t10k-labels-idx1-ubyte.gz": b"<html>"}, "not an IDX file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(write, store, files, message):
    with pytest.raises(InputError, match=message):
        prepare(write(files), store)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("cat\n\nsea lion \n", ("cat", "sea lion")),
        ("Class map\nname\tindex\nsea lion\t1\ncat\t0\n", ("cat", "sea lion")),
        ("cat\t0E+00\nsea lion\t1.0\n", ("cat", "sea lion")),
        ("a\t0\nb\t1\nc\t2\nTotal\t3\n", ("a", "b", "c")),
        ("date\t0\nshop\t1\ntotal\t2\n", ("date", "shop", "total")),
        ("0,cat\n1,sea lion\n", ("cat", "sea lion")),
        ("cat 0\nsea lion 1\n", ("cat", "sea lion")),
        ("Boeing 737\nBoeing 747\n", ("Boeing 737", "Boeing 747")),
        ("n01440764 tench, Tinca tinca\nn01443537 goldfish\n", ("n01440764", "n01443537")),
    ],
)
def test_class_files(text, names):
    assert parse_class_names(io.StringIO(text), "classes.txt", Ledger()) == names


def test_a_class_map_s_broken_first_line_is_named():
    with pytest.raises(InputError, match="line 1: expected a class's name and its index"):
        parse_class_names(io.StringIO("cat\tn/a\ndog\t1\nemu\t2\n"), "class_map.txt", Ledger())
