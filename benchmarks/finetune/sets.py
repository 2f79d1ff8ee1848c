"""Small data sets as class folders. Tuning never sees an image that a result is scored on."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

CHANGED = "changed-"
EVEN = (200,) * 10
LONG_TAIL = tuple(round(count) for count in np.geomspace(1000, 20, 10))


def made(root: Path, write: Callable[[Path], None]) -> Path:
    if not root.exists():
        partial = root.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        write(partial)
        partial.rename(root)
    return root


def cifar(source: Path, counts: Sequence[int], tuning: bool, root: Path) -> None:
    for folder, count in zip(sorted((source / "train").iterdir()), counts, strict=True):
        files = sorted(folder.iterdir())
        train = files[-1000:][:count] if tuning else files[:count]
        val = (
            files[2000:2200] if tuning else sorted((source / "test" / folder.name).iterdir())[:300]
        )
        _copy(train, root / "train" / folder.name)
        _copy(val, root / "val" / folder.name)


def training_slice(source: Path, root: Path) -> None:
    """Every third training image becomes validation data."""
    for folder in (source / "train").iterdir():
        files = sorted(folder.iterdir())
        _copy([f for n, f in enumerate(files) if n % 3], root / "train" / folder.name)
        _copy(files[::3], root / "val" / folder.name)


def mislabelled(source: Path, root: Path) -> None:
    """A twentieth of the training images move to another class's folder."""
    shutil.copytree(source, root)
    random = np.random.default_rng(0)
    files = sorted(root.glob("train/*/*"))
    for at in random.choice(len(files), len(files) // 20, replace=False):
        others = sorted(set(root.glob("train/*")) - {files[at].parent})
        files[at].rename(others[random.integers(len(others))] / f"{CHANGED}{files[at].name}")


def blood_smears(source: Path, root: Path) -> None:
    """Quarters of BCCD's photos, by whether they hold a platelet, which is small and faint."""
    for number, file in enumerate(sorted((source / "Annotations").glob("*.xml"))[:200]):
        platelets = [
            [
                float(box.findtext(f"bndbox/{side}") or 0)
                for side in ("xmin", "ymin", "xmax", "ymax")
            ]
            for box in ElementTree.parse(file).findall("object")
            if box.findtext("name") == "Platelets"
        ]
        image = Image.open(source / "JPEGImages" / f"{file.stem}.jpg")
        for left, top in ((0, 0), (320, 0), (0, 240), (320, 240)):
            inside = any(
                left <= (x1 + x2) / 2 < left + 320 and top <= (y1 + y2) / 2 < top + 240
                for x1, y1, x2, y2 in platelets
            )
            folder = root / ("train" if number % 2 else "val") / ("platelet" if inside else "none")
            folder.mkdir(parents=True, exist_ok=True)
            image.crop((left, top, left + 320, top + 240)).save(
                folder / f"{number}-{left}-{top}.jpg"
            )


def brushed_metal(root: Path) -> None:
    """Made-up inspection photos, twice as wide as high, with one small flaw anywhere or none."""
    random = np.random.default_rng(0)
    for split, counts in (("train", (180, 40, 20)), ("val", (100, 100, 100))):
        for flaw, count in zip(("good", "scratch", "pit"), counts, strict=True):
            (root / split / flaw).mkdir(parents=True)
            for number in range(count):
                _plate(flaw, random).save(root / split / flaw / f"{number}.jpg", quality=90)


def _plate(flaw: str, random: np.random.Generator) -> Image.Image:
    grain = Image.fromarray(random.normal(0, 14, (240, 40)).astype(np.float32)).resize((480, 240))
    light = random.uniform(100, 160) + random.uniform(-25, 25) * np.linspace(-1, 1, 480)
    pixels = np.asarray(grain) + light + random.normal(0, 5, (240, 480))
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    draw, (x, y) = ImageDraw.Draw(image), random.uniform((12, 12), (468, 228))
    if flaw == "scratch":
        across, down = random.uniform(-14, 14), random.uniform(9, 14)
        draw.line((x - across, y - down, x + across, y + down), int(light[int(x)] + 55), 2)
    if flaw == "pit":
        draw.ellipse((x - 5, y - 4, x + 5, y + 4), int(light[int(x)] - 55))
    return image.filter(ImageFilter.GaussianBlur(0.6))


def _copy(files: Sequence[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for file in files:
        shutil.copy(file, folder)
