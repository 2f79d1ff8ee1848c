"""Made-up scenes of many sizes and shapes: photos with others pasted in, very large or tiny."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

COUNTS = {"train": 240, "val": 80}
TINY_CLASSES = ("automobile", "frog")


def write_scenes(backgrounds: Path, ants_bees: Path, cifar: Path, folder: Path) -> None:
    """An ant or a bee fills half of them. The rest have up to five CIFAR images of 20 to 32 px."""
    random, photos = np.random.default_rng(0), sorted(backgrounds.rglob("*.JPEG"))
    for split, count in COUNTS.items():
        own = photos[::4] if split == "val" else [p for at, p in enumerate(photos) if at % 4]
        large = sorted((ants_bees / split).glob("*/*.jpg"))
        part = cifar / ("train" if split == "train" else "test")
        tiny = sorted(file for name in TINY_CLASSES for file in (part / name).iterdir())
        (folder / split).mkdir(parents=True, exist_ok=True)
        rows = [("filename", "class", "xmin", "ymin", "xmax", "ymax")]
        for number in range(count):
            scene = Image.open(own[number % len(own)]).convert("RGB")
            scene.thumbnail((500, 500))
            if number % 2:
                scene = scene.resize(
                    np.int32(random.uniform(0.5, 3) * np.array(scene.size)).tolist()
                )
                pasted = [(random.choice(large), random.uniform(0.65, 1, 2) * scene.size)]
            else:
                pasted = [
                    (file, random.uniform(20, 32, 2))
                    for file in random.choice(tiny, random.integers(6))
                ]
            name = f"{number:03}.jpg"
            rows += [] if pasted else [(name, "", "", "", "", "")]
            for file, size in pasted:
                size = size.astype(int)
                corner = random.integers(0, scene.size - size + 1)
                scene.paste(Image.open(file).convert("RGB").resize(size.tolist()), corner.tolist())
                rows.append((name, file.parent.name, *corner, *corner + size))
            scene.save(folder / split / name, quality=92)
        with (folder / split / "boxes.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
