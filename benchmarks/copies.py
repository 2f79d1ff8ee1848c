"""Plants altered copies among photos, and counts those that preparation finds."""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.altered import CHANGES
from thorflow.data.dataset import PreparedDataset
from thorflow.data.file_names import file_names
from thorflow.data.prepare import prepare


def plant(files: list[Path], source: Path, seed: int) -> None:
    """One copy of each, so that none is found by way of another. Classes play no part."""
    random = np.random.default_rng(seed)
    for number, file in enumerate(files):
        (folder := source / str(number % 2)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number} original{file.suffix}").symlink_to(file.resolve())
        change = CHANGES[number % len(CHANGES)]
        copy = change(Image.open(file).convert("RGB"), random)
        copy.save(folder / f"{number} {change.__name__}.jpg", quality=90)


def groups_by_file(source: Path, store: str) -> dict[tuple[int, str], int]:
    dataset = PreparedDataset(store, prepare(str(source), store).fingerprint)
    groups = {}
    for split in dataset.splits:
        samples = dataset.samples(split)
        urls = file_names(dataset, range(len(samples)), split)
        for url, group in zip(urls, samples.groups.tolist(), strict=True):
            number, kind = Path(url).stem.split()
            groups[int(number), kind] = group
    return groups


def measure(files: list[Path], seed: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as work:
        plant(files, Path(work, "source"), seed)
        groups = groups_by_file(Path(work, "source"), f"{work}/store")
    originals = [groups[number, "original"] for number in range(len(files))]
    found: dict[str, list[bool]] = {}
    for (number, kind), group in groups.items():
        if kind != "original":
            found.setdefault(kind, []).append(group == originals[number])
    sizes = Counter(originals)
    joined = [str(file) for file, group in zip(files, originals, strict=True) if sizes[group] > 1]
    copies = [each for kind in found if kind != "subject_moved" for each in found[kind]]
    return {
        "photos": len(files),
        "found": np.mean(copies),
        "found_by_change": {kind: f"{sum(each)}/{len(each)}" for kind, each in found.items()},
        "joined": len(joined) / len(files),
        "joined_files": joined[:20],
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.copies", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with distinct .jpg files, at any depth")
    parser.add_argument("--skip", type=int, default=0, help="leave out so many of the first")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    files = sorted(arguments.photos.rglob("*.jpg"))[arguments.skip :]
    print(json.dumps(measure(files, arguments.seed), indent=1))


if __name__ == "__main__":
    main()
