"""Which images train and which validate, by lists, columns, and the names of files and folders."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from thorflow.data.ledger import counted, some
from thorflow.data.readers.annotations import Annotation
from thorflow.data.sources.file_index import FileIndex, stem_of
from thorflow.data.sources.patterns import folded, name_matches, parts_of
from thorflow.data.sources.samples import SPLIT_WORDS, split_named, words
from thorflow.data.sources.text import filled, read_lines
from thorflow.errors import InputError

_BOTH = "trainval"
_OTHER_TASKS = {"segmentation", "layout", "action"}


def choose_splits(tree: FileIndex, annotations: Sequence[Annotation]) -> list[str]:
    """For each, train, val, or nothing where it is not used."""
    source = tree.source
    settings = tree.source.settings
    _add_lists(tree, annotations)
    names = [_names(tree, each) for each in annotations]
    kinds = [
        {_BOTH if _BOTH in words(name) else split_named(name) for name in own} for own in names
    ]
    # A competition's test images have no boxes.
    present = {
        kind for own, each in zip(kinds, annotations, strict=True) if each.boxes for kind in own
    }
    held_out = next((kind for kind in ("val", "test") if kind in present), None)
    is_val = [held_out in own for own in kinds]
    if present & {"train", _BOTH}:
        is_train = [bool(own & {"train", _BOTH}) for own in kinds]
    else:
        is_train = [not own & {"val", "test"} for own in kinds]
    if settings.train_split:
        is_train = _matching(tree, names, settings.train_split, "train_split")
        is_val = [val and not train for val, train in zip(is_val, is_train, strict=True)]
    if settings.val_split:
        is_val = _matching(tree, names, settings.val_split, "val_split")
    if source.validation_only:
        is_val = is_val if any(is_val) else is_train
        is_train = [False] * len(names)
    splits = [
        "val" if val else "train" * train for val, train in zip(is_val, is_train, strict=True)
    ]
    counts = Counter(splits)
    if counts["val"] and (name := settings.val_split or held_out):
        source.ledger.decide(f"It validates on the {counted(counts['val'], 'image')} of {name}.")
    if counts[""]:
        example = annotations[splits.index("")].image
        images = f"{counted(counts[''], 'image')}, such as {source.shown(example)}"
        source.ledger.leave(source.location, f"{images}: in no split that is used")
    return splits


def _names(tree: FileIndex, annotation: Annotation) -> set[str]:
    """A list or column has the last word. Otherwise any folder on the way may tell."""
    if annotation.splits:
        return set(map(folded, annotation.splits))
    folders = tree.parts(annotation.image)[:-1]
    if annotation.file is None:
        return set(folders)
    *above, name = tree.parts(annotation.file)
    is_the_image_s = stem_of(name) == stem_of(annotation.image.name) or name.endswith(".xml")
    names = {*folders, *above, *([] if is_the_image_s else [name])}
    return {name for name in names if _BOTH not in words(name)} or names


def _matching(tree: FileIndex, names: list[set[str]], pattern: str, key: str) -> list[bool]:
    if not parts_of(pattern):
        return [True] * len(names)
    last = folded(parts_of(pattern)[-1])
    matches = [
        any(name_matches(n, last) or stem_of(last) in (stem_of(n), *words(n)) for n in own)
        for own in names
    ]
    if not any(matches) and not (key == "train_split" and tree.source.validation_only):
        known = some(sorted(set().union(*names)), 10) or "none"
        raise InputError(
            f"data.{key} is {pattern}, which matches nothing in {tree.source.location}. "
            f"The names of its lists, files and folders are: {known}."
        )
    return matches


def _add_lists(tree: FileIndex, annotations: Sequence[Annotation]) -> None:
    """Such as VOC's ImageSets/Main/train.txt, or Darknet's train.txt."""
    settings = tree.source.settings
    named = {
        stem_of(parts[-1])
        for each in (settings.train_split, settings.val_split)
        if (parts := parts_of(each or ""))
    }
    by_stem = defaultdict(list)
    for annotation in annotations:
        by_stem[stem_of(annotation.image.name)].append(annotation)
    for file in tree.files(".txt"):
        split = stem_of(file.name)
        folders = tree.parts(file)[:-1]
        if (
            split not in {*SPLIT_WORDS, _BOTH, *named}
            or _OTHER_TASKS & {*folders[-1:]}
            or split in by_stem
        ):
            continue
        missing = []
        for line, text in filled(read_lines(tree.source, file)):
            path = folded(text.strip('"'))
            name = (parts_of(path) or [""])[-1]
            found = by_stem.get(name) or by_stem.get(stem_of(name), [])
            if len(found) > 1:
                image = tree.image(path, file, f"{tree.source.url(file)}, line {line}")
                found = [each for each in found if each.image == image]
            for annotation in found:
                annotation.splits.add(split)
            missing += [] if found else [str(line)]
        if missing:
            tree.source.ledger.leave(
                tree.source.url(file), f"no labelled image is named by line {some(missing)}"
            )
