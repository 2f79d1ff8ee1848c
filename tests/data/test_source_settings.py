"""The settings that say outright how a source is read."""

import pytest

from tests.data.exports import (
    CLASS_NUMBERS,
    PADDLECLAS,
    TRAINING,
    UNLABELLED,
    both,
    flat_splits,
    parquet,
    per_split,
    under,
)
from tests.data.layouts import (
    CLASSES,
    EXPECTED,
    LAYOUTS,
    ROWS,
    class_folders,
    contents,
    flat,
    lines,
    of,
    zipped,
)
from thorflow.data.prepare import prepare
from thorflow.data.sources.patterns import Patterns
from thorflow.errors import InputError
from thorflow.settings import SourceSettings

WRONG_TABLE = {"labels.csv": "path,label\n" + both("{split}/{word}/{name},{bare}")}
FOLDS = both("{name},{word},{split}").replace("train", "A").replace("val", "B") + "00.png,n03,C\n"
SETTLED = {
    "folders": (class_folders(train="fit", val="dev"), {"train_split": "fit", "val_split": "dev"}),
    "only validation": (class_folders("pets/", val="dev"), {"val_split": "dev"}),
    "test, not val": (
        class_folders(val="test") | under("val/n01", UNLABELLED),
        {"val_split": "test"},
    ),
    "deep in an archive": (
        {"a.zip": zipped(class_folders(train="2024/a", val="2025/b"))},
        {"train_split": "2024/*", "val_split": "2025/B"},
    ),
    "among the classes": (
        class_folders(train=".", val="holdout"),
        {"train_split": ".", "val_split": "holdout"},
    ),
    "inside classes": (
        {f"{CLASSES[label]}/{s[0]}/{name}": data for s, name, label, data in ROWS},
        {"train_split": "t", "val_split": "v"},
    ),
    "values of a column": (
        flat() | {"all.csv": "path,label,split\n" + FOLDS},
        {"train_split": "A", "val_split": "B"},
    ),
    "one of several lists": (
        PADDLECLAS | {"train2.txt": "jpg/my photo 00.png 1"},
        {"train_split": "train_list.txt"},
    ),
    "lists elsewhere": (
        flat("")
        | {"x/a.txt": lines("{name} {label}", "train"), "x/b.txt": lines("{name} {label}")}
        | {"x/words": CLASS_NUMBERS},
        {"train_split": "x/a.txt", "val_split": "x/b.txt", "classes_file": "x/words"},
    ),
    "a table over folders": (
        flat_splits("train/x", "val/y")
        | {"truth.csv": "path,label\n" + both("{split}/{name},{word}")}
        | {"fix.csv": "path,label\n" + lines("train/x/{name},{word}", "train")
           + lines("val/y/{name},{word}")},
        {"labels_file": "fix.csv"},
    ),
    "labels for a flat split": (
        TRAINING | under("val", {n: data for n, _, data in of("val")})
        | {"gt.txt": lines("{word}")},
        {"labels_file": "gt.txt"},
    ),
    "columns": (
        flat("photos/") | per_split("{split}.csv", "7,{bare},1,{word}", "id,code,label,Kind\n"),
        {"path_column": "code", "label_column": "kind"},
    ),
    "a Parquet column": (
        {f"{s}.parquet": parquet(of(s), "kind", label2=[0] * len(of(s))) for s in ("train", "val")},
        {"label_column": "kind"},
    ),
    "folders over a table": (class_folders() | WRONG_TABLE, {"format": "folders"}),
    "folders over maps": (class_folders() | {"val_map.txt": "a.png\t0"}, {"format": "folders"}),
    "a table over maps": (LAYOUTS["one table"] | {"val_map.txt": "a.png\t0"}, {"format": "table"}),
    "no table": (class_folders() | WRONG_TABLE, {"exclude": "*.csv"}),
    "no second copy": (class_folders("v1/") | class_folders("v2/"), {"exclude": ["V1"]}),
    "no listed image": (
        flat() | under("images", UNLABELLED)
        | {"all.csv": "path,label,split\n" + both("{name},{word},{split}") + "0.png,n01,val\n"},
        {"exclude": ["?.png"]},
    ),
    "some classes": (
        {"a.zip": zipped(class_folders() | under("train/other", UNLABELLED))},
        {"include": ["n0*/*.png"]},
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", SETTLED)
def test_settings_settle_it(write, store, case):
    files, values = SETTLED[case]
    source, settings = write(files), SourceSettings(**values)
    assert contents(store, prepare(source, store, settings=settings)) == EXPECTED
    alone = prepare(source, store, settings=settings, validation_only=True)
    assert contents(store, alone) == EXPECTED[9:]


def test_a_class_may_be_called_test(write, store):
    source = write(class_folders(train=".", val=".") | under("test", UNLABELLED))
    data = prepare(source, store, settings=SourceSettings(train_split="."))
    assert data.classes == ("n01", "n02", "n03", "test")


def test_other_settings_get_no_earlier_listing_and_read_no_image_again(write, store, caplog):
    source = write(class_folders())
    assert prepare(source, store).train_samples == 9
    with caplog.at_level("INFO", "thorflow"):
        data = prepare(source, store, settings=SourceSettings(exclude=["00.png"]))
    assert data.train_samples == 8
    assert data.unused[0].reason == "1 image, such as train/n03/00.png: left out by data.exclude"
    assert "Read 0 new or changed files of 12" in caplog.text


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"val_split": "dev"}, "data.val_split is dev, which matches nothing.*holds train, val"),
        ({"train_split": "fit"}, "data.train_split is fit, which matches nothing"),
        ({"labels_file": "a.csv"}, "data.labels_file is a.csv, which matches nothing"),
        ({"classes_file": "a.txt"}, "data.classes_file is a.txt, which matches nothing"),
        ({"label_column": "kind"}, "data.label_column is kind, which matches nothing"),
        ({"format": "parquet"}, "data.format is parquet, but"),
        ({"include": ["*.jpg"]}, "left out by data.include"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(write, store, values, message):
    with pytest.raises(InputError, match=message):
        prepare(write(class_folders()), store, settings=SourceSettings(**values))


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        *((each, True) for each in ("*.JPG", "cat", "cat/", "/train", "train/*/a [1].jpg")),
        *((each, True) for each in ("train\\cat", "train/**/*.jpg", "**/cat")),
        *((each, False) for each in ("ca", "/cat", "train/*.jpg", "t*jpg", "cat/train")),
    ],
)
def test_patterns(pattern, matches):
    assert Patterns([pattern]).match(["train", "Cat", "a [1].jpg"]) == matches
