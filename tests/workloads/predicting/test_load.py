"""`thorflow.load`, as a Python program uses it."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import thorflow
from tests.support import encode
from tests.workloads.predicting.models import CLASSES, chances, photo
from thorflow.errors import InputError
from thorflow.workloads.predicting.omissions import MOST_LISTED, Omissions
from thorflow.workloads.ranked import ranked_predictions


def test_every_form_of_an_image_gets_one_answer(pets):
    pixels = photo(0)
    Path("a.png").write_bytes(encode(pixels))
    forms = ["a.png", Path("a.png"), Image.open("a.png"), pixels, encode(pixels)]
    expected = pytest.approx(chances(pets.predict("a.png")), abs=1e-6)
    assert [chances(pets.predict(form)) for form in forms] == [expected] * 5
    together = pets.predict([*forms, photo(1)])
    assert [each["image"] for each in together] == ["a.png", "a.png", *[None] * 4]
    assert [chances(each) == expected for each in together] == [True] * 5 + [False]
    assert list(map(chances, pets.predict(pixels[None]))) == [expected]
    assert pets.predict([]) == []
    assert (pets.name, pets.classes) == ("pets@1", CLASSES)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "P", "I;16"])
def test_a_pil_image_is_turned_and_converted_as_its_file_is(pets, mode):
    image = Image.fromarray(np.dstack([photo(0), photo(1)[:, :, 0]]))
    image = (
        Image.fromarray(photo(0)[:, :, 0] * np.uint16(257))
        if mode == "I;16"
        else image.convert(mode)
    )
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.save("a.png", exif=exif)
    assert pets.predict(Image.open("a.png"))["top"] == pets.predict("a.png")["top"]
    assert pets.predict(image)["top"] != pets.predict("a.png")["top"]


def test_a_folder_of_one_image_still_gives_a_list(pets):
    Path("one").mkdir()
    Path("one/a.png").write_bytes(encode(photo(0)))
    assert pets.predict("one") == [pets.predict("one/a.png")]


def test_frames_that_share_a_buffer_get_their_own_answers(pets):
    def frames(buffer):
        for seed in range(3):
            buffer[...] = photo(seed)
            yield buffer

    assert pets.predict(frames(photo(9))) == pets.predict(map(photo, range(3)))


def test_a_stream_reads_only_so_far_ahead(pets):
    endless = itertools.repeat(photo(0))
    assert len(list(itertools.islice(pets.stream(endless), 300))) == 300


def test_a_stream_counts_all_that_it_cannot_read_and_lists_some(pets):
    omissions = Omissions()
    assert len(list(pets.stream([b""] * 1200 + [photo(0)], omissions=omissions))) == 1
    assert (omissions.failed, len(omissions.skipped)) == (1200, MOST_LISTED)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("absent.jpg", "absent.jpg: there is no such file"),
        (photo(0) / 255, "index 1: the array is float64"),
        (photo(0).transpose(2, 0, 1), "channels last"),
        (photo(0)[:0], "shape"),
        (b"text", "not an image"),
        (7, "not a path"),
    ],
    ids=range(6),
)
def test_predict_raises_so_that_answers_never_shift(pets, bad, message):
    with pytest.raises(InputError, match=message):
        pets.predict([photo(0), bad])


def test_a_wrong_name_or_device_is_explained(pets):
    with pytest.raises(InputError, match="The store has: pets"):
        thorflow.load("pest@latest")
    with pytest.raises(InputError, match="auto, Ascend"):
        thorflow.load("pets@latest", device="cuda")


@given(st.lists(st.floats(-1e4, 1e4, width=32), min_size=1, max_size=9))
def test_classes_are_ranked_and_their_probabilities_sum_to_one(logits):
    (prediction,) = ranked_predictions(np.float32([logits]), "abcdefghi", top=9)
    probabilities = [each["probability"] for each in prediction["top"]]
    assert prediction["label"] == "abcdefghi"[logits.index(max(logits))]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1)


def test_only_what_is_needed_is_imported(pets):
    Path("a.png").write_bytes(encode(photo(0)))
    script = (
        "import json, sys, thorflow; at_first = list(sys.modules);"
        "from thorflow.cli.main import main;"
        "assert main('predict pets@latest a.png --device CPU'.split()) == 0;"
        "print(json.dumps([at_first, list(sys.modules)]))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    at_first, at_last = map(set, json.loads(output.splitlines()[-1]))
    assert not at_first & {"numpy", "pydantic", "fsspec"}
    assert not at_last & {"mindspore", "prefect", "sklearn"}
