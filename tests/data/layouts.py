"""Writes the same images as each kind of source. A writer returns what to give as the source."""

import gzip
import io
import struct
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import scipy.io

from tests.support import encode
from thorflow.data.dataset import PreparedDataset

CLASSES = ["n03", "n01", "n02"]
"""Not in the order of their names, so that a number taken for a place among them shows."""
_random = np.random.default_rng(0)
IMAGES = [
    (split, number % 3, _random.integers(0, 256, (32, 32, 1), np.uint8) * np.uint8([1, 2, 3]))
    for split, count in (("train", 9), ("val", 4))
    for number in range(count)
]
ROWS = [
    (split, f"{n:02}.png", label, encode(pixels)) for n, (split, label, pixels) in enumerate(IMAGES)
]
NAMES = "".join(f"{name}\n" for name in CLASSES).encode()


def tar(files, compression=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def of(split):
    return [row[1:] for row in ROWS if row[0] == split]


def class_folders(prefix="", train="train", val="val"):
    names = {"train": train, "val": val}
    return {f"{prefix}{names[s]}/{CLASSES[label]}/{name}": data for s, name, label, data in ROWS}


def flat(prefix="images/"):
    return {prefix + name: data for _, name, _, data in ROWS}


def imagenet(labels):
    per_class = {
        f"{CLASSES[wanted]}.tar": tar(
            {n: data for n, label, data in of("train") if label == wanted}
        )
        for wanted in range(3)
    }
    validation = tar({name: data for name, _, data in of("val")})
    return {
        "ILSVRC2012_img_train.tar": tar(per_class),
        "ILSVRC2012_img_val.tar": validation,
        **labels,
    }


def lines(pattern, split="val", end="\n"):
    rows = (
        pattern.format(
            name=n,
            bare=n[:-4],
            label=label,
            word=CLASSES[label],
            split=split,
            id=label + 1,
            place=sorted(CLASSES).index(CLASSES[label]),
        )
        for n, label, _ in of(split)
    )
    return "".join(row + end for row in rows)


def devkit():
    meta = io.BytesIO()
    synsets = np.array(list(enumerate(CLASSES, 1)), [("ILSVRC2012_ID", "O"), ("WNID", "O")])
    scipy.io.savemat(meta, {"synsets": synsets})
    files = {
        "kit/data/meta.mat": meta.getvalue(),
        "kit/data/ILSVRC2012_validation_ground_truth.txt": lines("{id}").encode(),
    }
    return {"ILSVRC2012_devkit_t12.tar.gz": tar(files, "gz")}


def maps(pattern, encoding="utf-8", end="\n", val="val"):
    class_map = "".join(f"{name}\t{index}{end}" for index, name in reversed([*enumerate(CLASSES)]))
    return {
        "train_map.txt": lines(pattern, "train", end).encode(encoding),
        f"{val}_map.txt": lines(pattern, "val", end).encode(encoding),
        "class_map.txt": class_map.encode(encoding),
    }


def cifar(head=b""):
    def batch(split):
        return b"".join(
            head + bytes([label]) + pixels.transpose(2, 0, 1).tobytes()
            for s, label, pixels in IMAGES
            if s == split
        )

    names = ("train.bin", "test.bin", "fine_label_names.txt")
    names = names if head else ("data_batch_1.bin", "test_batch.bin", "batches.meta.txt")
    return dict(zip(names, (batch("train"), batch("val"), NAMES + b"\n"), strict=True))


def idx(channels=slice(None)):
    files = {"classes.txt": NAMES}
    for split, prefix in (("train", "train"), ("val", "t10k")):
        pixels = np.stack([pixels[..., channels] for s, _, pixels in IMAGES if s == split])
        labels = np.uint8([label for _, label, _ in of(split)])
        for name, array in ((f"images-idx{pixels.ndim}", pixels), ("labels-idx1", labels)):
            header = struct.pack(f">I{array.ndim}I", 0x800 + array.ndim, *array.shape)
            files[f"{prefix}-{name}-ubyte.gz"] = gzip.compress(header + array.tobytes())
    return files


def webdataset(pattern):
    files = {"classes.txt": NAMES}
    for split in ("train", "val"):
        for part in (0, 1):
            members = {}
            for name, label, data in of(split)[part::2]:
                members |= {name: data, name.replace("png", "cls"): b"%d" % label}
            files[pattern.format(split=split, part=part)] = tar(members)
    return files


def write_mindrecords(folder):
    script = """
from mindspore.mindrecord import FileWriter
from tests.data.layouts import NAMES, of
import pathlib, sys

pathlib.Path(sys.argv[1], "classes.txt").write_bytes(NAMES)
for split, name in (("train", "x.mindrecord"), ("val", "x.mindrecord_test")):
    writer = FileWriter(f"{sys.argv[1]}/{name}")
    writer.add_schema({"data": {"type": "bytes"}, "label": {"type": "int32"}})
    writer.write_raw_data([{"data": data, "label": label} for _, label, data in of(split)])
    writer.commit()
"""
    subprocess.run(
        [sys.executable, "-c", script, folder], check=True, cwd=__file__.rpartition("/tests/")[0]
    )


def table(header, pattern, end="\n"):
    return (header + end + lines(pattern, "train", end) + lines(pattern, "val", end)).encode()


JUNK = {"__MACOSX/pets/._x.png": b"x", "pets/train/.DS_Store": b"x"}
LAYOUTS = {
    "folders": class_folders(train="Training", val="VALID"),
    "worded folders": class_folders(train="seg_train/seg_train", val="seg_test/seg_test"),
    "zip": {"a.zip": zipped(class_folders("pets/") | JUNK)},
    "zip from Windows": {
        "a.zip": zipped({k.replace("/", "\\"): v for k, v in class_folders().items()})
    },
    "tar.gz": {"a.tar.gz": tar(class_folders("./pets/", val="test") | JUNK, "gz")},
    "an archive a split": {
        f"{split}.zip": zipped({k: v for k, v in class_folders().items() if k.startswith(split)})
        for split in ("train", "val")
    },
    "ImageNet, devkit": imagenet(devkit()),
    "ImageNet, synsets": imagenet({"validation_synset_labels.txt": lines("{word}").encode()}),
    "ImageNet, Caffe": imagenet({"val.txt": lines("{name} {place}").encode()}),
    "ImageNet, Kaggle": imagenet(
        {
            "LOC_val_solution.csv": (
                "ImageId,PredictionString\n" + lines("{bare},{word} 1 2 3 4")
            ).encode()
        }
    ),
    "maps": flat() | maps(".../images/{name}\t{label}", val="test"),
    "maps with ids into a zip": {"a.zip": zipped(flat())}
    | maps("{id}\t.../a.zip@/images/{name}\t{label}"),
    "maps from Windows": flat() | maps("C:\\My data\\IMAGES\\{name}\t{label}", "utf-16", "\r\n"),
    "one table": flat() | {"all.csv": table("split,path,label", "{split},images/{name},{word}")},
    "a spreadsheet": flat()
    | {
        "Pets.CSV": b"\xef\xbb\xbf"
        + table("My pets;;\r\n;;\r\nFile Name;Class;Set", '"{name}"; {word} ;{split}', "\r\n")
    },
    "a table a split": flat("")
    | {"classes.txt": NAMES}
    | {f"{split}.tsv": lines("{name}\t{label}.0", split).encode() for split in ("train", "val")},
    "CIFAR-10": {"a.tar.gz": tar({f"bin/{name}": data for name, data in cifar().items()}, "gz")},
    "CIFAR-100": cifar(b"\x07"),
    "IDX": idx(),
    "WebDataset": webdataset("pets-{split}-000{part}.tar"),
    "WebDataset in folders": webdataset("{split}/{part}.tar"),
}

EXPECTED = sorted((split, CLASSES[label], bytes(pixels)) for split, label, pixels in IMAGES)


def contents(store, data):
    dataset = PreparedDataset(store, data.fingerprint)
    return sorted(
        (name, dataset.classes[split.labels[at]], bytes(split.pixels(at)))
        for name, split in ((name, dataset.split(name)) for name in dataset.splits)
        for at in range(len(split))
    )
