"""Made-up scenes, and their boxes in each format."""

import json
import math

import numpy as np
from PIL import Image

CLASSES = {"blue box": (40, 40, 230), "red": (230, 40, 40)}
WIDTH, HEIGHT = 80, 60


def scenes(train=6, val=3, seed=0):
    """By split and name: pixels, and rows of class and corners. Each split's first has no box."""
    random, made = np.random.default_rng(seed), {}
    for split, count in (("train", train), ("val", val)):
        for number in range(count):
            pixels, boxes = random.integers(90, 130, (HEIGHT, WIDTH, 3), np.uint8), []
            for half, name in enumerate(
                random.permutation(list(CLASSES)).tolist() if number else ()
            ):
                left, top = 40 * half + int(random.integers(0, 12)), int(random.integers(0, 30))
                right, bottom = (
                    left + int(random.integers(16, 28)),
                    top + int(random.integers(16, 28)),
                )
                pixels[top:bottom, left:right] = CLASSES[name]
                boxes.append((name, left, top + 0.5, right, bottom))
            made[split, f"{split[0]}{number:02}"] = pixels, boxes
    return made


def crowded_scenes(train, val, seed=0):
    """Like `scenes`, with an image for each number of boxes. They lie in the cells of a grid."""
    random, made = np.random.default_rng(seed), {}
    cells = math.ceil(math.sqrt(max(*train, *val)))
    for split, counts in (("train", train), ("val", val)):
        for number, count in enumerate(counts):
            pixels = random.integers(90, 130, (20 * cells, 20 * cells, 3), np.uint8)
            boxes = []
            for cell in random.permutation(cells**2)[:count].tolist():
                name = str(random.choice(list(CLASSES)))
                left, top = (20 * each + int(random.integers(4)) for each in divmod(cell, cells))
                pixels[top : top + 14, left : left + 14] = CLASSES[name]
                boxes.append((name, left, top, left + 14, top + 14))
            made[split, f"{split[0]}{number:02}"] = pixels, boxes
    return made


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        Image.fromarray(content).save(path)


def of_split(made, split):
    return [(name, *scene) for (own, name), scene in made.items() if own == split]


def xml(boxes, size=(WIDTH, HEIGHT), more=""):
    objects = "".join(
        f"<object><name>{name}</name>{more}<bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x, y, x2, y2 in boxes
    )
    recorded = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>stale.jpg</filename>{recorded}\n{objects}</annotation>\n"


def write_voc(root, made):
    for split in ("train", "val"):
        put(
            root / f"ImageSets/Main/{split}.txt",
            "".join(f"{n}\n" for n, *_ in of_split(made, split)),
        )
    for (_, name), (pixels, boxes) in made.items():
        put(root / f"JPEGImages/{name}.png", pixels)
        put(root / f"Annotations/{name}.xml", xml(boxes))


def write_coco(root, made):
    for split, ids in (("train", {"red": 7, "blue box": 90}), ("val", {"red": "b", "blue box": 0})):
        images, annotations = [], []
        for index, (name, pixels, boxes) in enumerate(of_split(made, split)):
            put(root / f"{split}2017/{name}.png", pixels)
            height, width, _ = pixels.shape
            images.append(
                {"id": index, "file_name": f"{name}.png", "width": width, "height": height}
            )
            annotations += [
                {
                    "image_id": index,
                    "category_id": ids[label],
                    "bbox": [x, y, x2 - x, y2 - y],
                    "iscrowd": None,
                }
                for label, x, y, x2, y2 in boxes[::-1]
            ]
        categories = [{"id": key, "name": name} for name, key in (ids | {"unused": 3}).items()]
        content = {"images": images, "annotations": annotations, "categories": categories}
        put(root / f"annotations/instances_{split}2017.json", json.dumps(content, indent=1))


def write_yolo(root, made):
    put(
        root / "data.yaml",
        "train: images/train\nval: images/val\nnames:\n  0: red\n  1: blue box\n",
    )
    for (split, name), (pixels, boxes) in made.items():
        put(root / f"images/{split}/{name}.png", pixels)
        lines = [
            f"{int(label != 'red')} {(x + x2) / 2 / WIDTH:.6f} {(y + y2) / 2 / HEIGHT:.6f} "
            f"{(x2 - x) / WIDTH:.6f} {(y2 - y) / HEIGHT:.6f}\n"
            for label, x, y, x2, y2 in boxes
        ]
        if lines:
            put(root / f"labels/{split}/{name}.txt", "".join(lines))


def write_table(root, made):
    for split in ("train", "val"):
        lines = ["filename,width,height,class,xmin,ymin,xmax,ymax"]
        for name, pixels, boxes in of_split(made, split):
            put(root / f"photos/{name}.png", pixels)
            lines += [
                ",".join(map(str, (f"{name}.png", WIDTH, HEIGHT, *box)))
                for box in boxes or [("",) * 5]
            ]
        put(root / f"{split}_labels.csv", "\n".join(lines) + "\n")


def write_cntk(root, made):
    put(root / "class_map.txt", "__background__\t0\nred\t1\nblue box\t2\n")
    for split, prefix in (("train", "train"), ("val", "test")):
        images, regions = [], []
        for index, (name, pixels, boxes) in enumerate(of_split(made, split)):
            put(root / f"positive/{name}.png", pixels)
            images.append(f"{index}\tpositive\\{name}.png\t0\n")
            numbers = [n for label, *corners in boxes for n in (*corners, 1 + (label != "red"))]
            regions.append(f"{index} |roiAndLabel {' '.join(f'{n:.1f}' for n in numbers)}\n")
        put(root / f"{prefix}_img_file.txt", "".join(images))
        put(root / f"{prefix}_roi_file.txt", "".join(regions))


WRITERS = {
    "voc": write_voc,
    "coco": write_coco,
    "yolo": write_yolo,
    "table": write_table,
    "cntk": write_cntk,
}

TINY_RECIPE = """
name: boxes
workload: detection
data: {preprocessing: {size: 64}, augmentation: {flip: true}}
model:
  name: resnet18
  detector: {channels: 16, hidden: 32, proposals: 16, regions: 16, most_detections: 10}
optimizer: {name: sgd, rate: {peak: 0.02, warmup_share: 0.1}, clip_norm: 5}
train: {epochs: 10, batch_size: 4}
checkpoint: {every_steps: 10}
"""
