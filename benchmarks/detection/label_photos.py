"""Makes a Pascal VOC set of a folder of photos, with the boxes that DETR finds in them.

It needs PyTorch, timm and transformers, and imports nothing of Thorflow.
"""

import sys
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

from PIL import Image
from transformers import pipeline

LEAST_SCORE = 0.9
TEST_EVERY = 4
ANIMALS = ("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe")


def class_of(label: str) -> str:
    """COCO's 80 classes would have too few boxes each."""
    if label in ANIMALS:
        return "animal"
    return label if label == "person" else "thing"


def annotation(objects: list[dict]) -> ElementTree:
    root = Element("annotation")
    for found in objects:
        entry = SubElement(root, "object")
        SubElement(entry, "name").text = class_of(found["label"])
        box = SubElement(entry, "bndbox")
        for corner, value in found["box"].items():
            SubElement(box, corner).text = str(value)
    return ElementTree(root)


def main(photos: Path, output: Path) -> None:
    detect = pipeline("object-detection", "facebook/detr-resnet-50")
    for folder in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (output / folder).mkdir(parents=True, exist_ok=True)
    splits: dict[str, list[str]] = {"trainval": [], "test": []}
    for number, file in enumerate(sorted(photos.rglob("*.JPEG"))):
        name, photo = f"{number:03}", Image.open(file).convert("RGB")
        photo.save(output / f"JPEGImages/{name}.jpg", quality=95)
        annotation(detect(photo, threshold=LEAST_SCORE)).write(output / f"Annotations/{name}.xml")
        splits["trainval" if number % TEST_EVERY else "test"].append(name)
    for split, names in splits.items():
        (output / f"ImageSets/Main/{split}.txt").write_text("\n".join(names))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
