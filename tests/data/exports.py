"""The images of `layouts`, as sites and toolkits hand datasets out."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.data.layouts import CLASSES, NAMES, ROWS, class_folders, flat, lines, of, zipped

TRAINING = {name: data for name, data in class_folders().items() if name.startswith("train")}
UNLABELLED = {f"{number}.png": ROWS[number][3] for number in range(3)}
CLASS_NUMBERS = "".join(f"{number} {name}\n" for number, name in enumerate(CLASSES))


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


def flat_splits(train="train", val="val"):
    return {f"{train if s == 'train' else val}/{name}": data for s, name, _, data in ROWS}


def per_split(name, pattern, header="", val="val"):
    """A file for each split. The name and the lines may hold {split}."""
    return {
        name.format(split=called): header + lines(pattern.replace("{split}", called), split)
        for split, called in (("train", "train"), ("val", val))
    }


def both(pattern):
    return lines(pattern, "train") + lines(pattern, "val")


def one_hot(split, header="filename, n03, n01, n02, Unlabeled", cut=None):
    rows = (
        ", ".join([name[:cut], *(str(int(label == each)) for each in range(header.count(",")))])
        for name, label, _ in of(split)
    )
    return "\n".join([header, *rows])


def parquet(rows, label="label", names=CLASSES, **more):
    """As the datasets library writes it, in groups of two rows."""
    images = [{"bytes": data, "path": name} for name, _, data in rows]
    table = pa.table({"image": images, label: [number for _, number, _ in rows], **more})
    features = {"image": {"_type": "Image"}, label: {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), file := io.BytesIO(), row_group_size=2)
    return file.getvalue()


def hidden_labels(rows):
    return [(name, -1, data) for name, _, data in rows]


HUGGING_FACE = {
    "README.md": "# Pets",
    "data/train-00000-of-00002.parquet": parquet(of("train")[:5]),
    "data/train-00001-of-00002.parquet": parquet(of("train")[5:]),
    "data/validation-00000-of-00001.parquet": parquet(of("val")),
    "data/test-00000-of-00001.parquet": parquet(hidden_labels(of("val"))),
}
ROBOFLOW = flat_splits(val="valid") | {
    "README.roboflow.txt": "Pets - v1\n==========\n\nThe dataset includes 13 images.\n",
    "train/_classes.csv": one_hot("train"),
    "valid/_classes.csv": one_hot("val"),
    "test/0.png": ROWS[0][3],
    "test/_classes.csv": "filename, n03, n01, n02\n0.png, 1, 0, 0",
}
PADDLECLAS = (
    flat("jpg/my photo ")
    | per_split("{split}_list.txt", "jpg/my photo {name} {label}")
    | {"train_extra_list.txt": both("jpg/my photo {name} {label}")}
    | {"pets_label_list.txt": CLASS_NUMBERS}
)


def packed(files):
    return {"export.zip": zipped(files)}


WITH_SPLITS = {
    "doubled splits": class_folders(train="seg_train/seg_train", val="seg_test/seg_test")
    | under("seg_pred/seg_pred", UNLABELLED),
    "joined words": class_folders(train="TrainingSet", val="TestSet"),
    "splits inside classes": {f"{CLASSES[label]}/{s}/{n}": data for s, n, label, data in ROWS},
    "class_split inside classes": {
        f"pets/{CLASSES[label]}/{CLASSES[label]}_{s}/{name}": data for s, name, label, data in ROWS
    },
    "another case in validation": {
        name.replace("val/n", "val/N"): data for name, data in class_folders().items()
    },
    "sidecars": class_folders()
    | {name[:-3] + "json": "{}" for name in class_folders()}
    | {f"{name}.xmp": "<x/>" for name in class_folders()},
    "a table that agrees with the folders": class_folders()
    | {"pets.csv": "filepaths,labels,data set\n" + both("{split}/{word}/{name},{label},{split}")},
    "a table that leaves splits to folders": flat_splits()
    | {"labels.csv": "path,label\n" + both("{split}/{name},{word}")},
    "a split column with folders": flat_splits()
    | {"all.csv": "id,kind,split\n" + both("{bare},{word},{split}")},
    "ids in one folder": flat("photos/") | per_split("{split}.csv", "{bare},{word}", "code,kind\n"),
    "labels from one": flat()
    | per_split("{split}.csv", "images/{name},{id}", "path,label\n")
    | {"classes.txt": "".join(f"{number} {name}\n" for number, name in enumerate(CLASSES, 1))},
    "PaddleClas": PADDLECLAS,
    "PaddleClas, packed": packed(under("pets", PADDLECLAS)),
    "MMPreTrain": TRAINING
    | under("val", {name: data for name, _, data in of("val")})
    | {"meta/train.txt": lines("{word}/{name} {place}", "train")}
    | {"meta/val.txt": lines("{name} {place}")},
    "lists beside class folders": class_folders(train=".", val=".")
    | per_split("{split}.txt", "{word}/{name} {label}")
    | {"classes.txt": NAMES},
    "Food-101": class_folders(train="images", val="images")
    | per_split("meta/{split}.txt", "{word}/{bare}", val="test")
    | {"meta/classes.txt": NAMES, "meta/labels.txt": NAMES.upper(), "meta/train.json": "{}"},
    "metadata.csv": flat_splits(val="test")
    | per_split("{split}/metadata.csv", "{name},9,{word}", "file_name,age,label\n", "test"),
    "metadata.jsonl": flat_splits(val="validation")
    | per_split(
        "{split}/metadata.jsonl", '{{"file_name": "{name}", "kind": "{word}"}}', "", "validation"
    ),
    "metadata for folders that are no classes": {
        f"{split}/part{number % 2}/{name}": data
        for number, (split, name, _, data) in enumerate(ROWS)
    }
    | {
        f"{split}/metadata.csv": "file_name,label\n"
        + "".join(f"part{int(n[:2]) % 2}/{n},{CLASSES[label]}\n" for n, label, _ in of(split))
        for split in ("train", "val")
    },
    "Parquet": HUGGING_FACE,
    "Parquet, packed": packed(HUGGING_FACE),
    "Parquet in folders": {f"default/{s}/0000.parquet": parquet(of(s)) for s in ("train", "val")},
    "Roboflow": ROBOFLOW,
    "Roboflow, packed": packed(ROBOFLOW),
}

_TRAINING_ONLY = {name: data for name, _, data in of("train")}
_KAGGLE = {"sample_submission.csv": "id,label\n0,n01\n1,n01\n2,n01\n"}
COMPETITIONS = {
    "class folders": TRAINING | under("test", UNLABELLED),
    "one folder for the unknown": TRAINING | under("test/unknown", UNLABELLED),
    "ids": _KAGGLE
    | under("train", _TRAINING_ONLY)
    | under("test", UNLABELLED)
    | {"labels.csv": "id,breed\n" + lines("{bare},{word}", "train")},
    "the same names in test": under("train", _TRAINING_ONLY)
    | under("test", {"00.png": ROWS[9][3]})
    | {"labels.csv": "id,breed\n" + lines("{bare},{word}", "train")},
    "an archive a split": _KAGGLE
    | {"train.zip": zipped(under("train", _TRAINING_ONLY)), "test.zip": zipped(UNLABELLED)}
    | {"train_labels.csv": "id,label\n" + lines("{bare},{word}", "train")},
    "a table a split": _KAGGLE
    | under("train_images", _TRAINING_ONLY)
    | under("test_images", UNLABELLED)
    | {"train.csv": "id_code,age,diagnosis\n" + lines("{bare},7,{word}", "train")}
    | {"test.csv": "id_code,age\n0,7\n1,8\n2,9\n"},
    "one folder for both": _KAGGLE
    | under("images", _TRAINING_ONLY | UNLABELLED)
    | {"train.csv": one_hot("train", "image_id,n03,n01,n02", -4), "test.csv": "image_id\n0\n1\n"},
    "Parquet": {
        "train-0.parquet": parquet(of("train")),
        "test-0.parquet": parquet(hidden_labels(of("val"))),
    },
}
"""They have labels for the training images only."""
