"""Which images train and which validate, by lists, columns, and the names of files and folders."""

from collections import Counter
from collections.abc import Sequence

from thorflow.data.ledger import counted, some
from thorflow.data.readers.annotations import Annotation
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.patterns import folded, name_matches, parts_of
from thorflow.data.sources.samples import SPLIT_WORDS, split_named, words
from thorflow.data.sources.text import filled, read_bytes, read_lines
from thorflow.data.sources.volumes import FileNode
from thorflow.data.sources.written_paths import path_parts, stem_of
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
    if not (settings.train_split or settings.val_split):
        is_val = _without_shared(tree, annotations, kinds, is_val)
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
    return splits


def _without_shared(
    tree: FileIndex, annotations: Sequence[Annotation], kinds: list[set[str]], is_val: list[bool]
) -> list[bool]:
    """Two lists with the same images are no split. Two that share some disagree."""
    shared = [
        each
        for each, own, val in zip(annotations, kinds, is_val, strict=True)
        if val and each.splits and "train" in own
    ]
    if shared and len(shared) == sum(is_val) == sum("train" in own for own in kinds):
        tree.source.ledger.decide("Training and validation list the same images.")
        return [False] * len(is_val)
    if shared:
        source = tree.source
        raise InputError(
            f"In {source.location}, {' and '.join(sorted(set(shared[0].splits)))} both have "
            f"{source.shown(*(each.image for each in shared))}. Keep each in one, or choose with "
            "data.val_split."
        )
    return is_val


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
    source = tree.source
    lists = tree.split_lists or _lists_by_name(tree)
    by_image = {each.image: each for each in annotations} if lists else {}
    for file, split in lists.items():
        url = source.url(file)
        source.used.add(file)
        for line, text in filled(read_lines(source, file)):
            image = tree.find(text.strip('"'), file, f"{url}, line {line}")
            if image in by_image:
                by_image[image].splits += (split,)
            else:
                source.ledger.leave_row(url, line, "it names no labelled image")


def _lists_by_name(tree: FileIndex) -> dict[FileNode, str]:
    """Such as VOC's ImageSets/Main/train.txt, Darknet's train.txt or autosplit_val.txt."""
    source = tree.source
    chosen = (source.settings.train_split, source.settings.val_split)
    usual = {*SPLIT_WORDS, _BOTH, *(stem_of(path_parts(each)[-1]) for each in chosen if each)}
    files = [
        file
        for file in tree.files(".txt")
        if file not in source.used and not _OTHER_TASKS & {*tree.parts(file)[-2:-1]}
    ]
    lists = [file for file in files if stem_of(file.name) in usual] or [
        file for file in files if split_named(file.name) and _names_images(tree, file)
    ]
    return {file: stem_of(file.name) for file in lists}


def _names_images(tree: FileIndex, file: FileNode) -> bool:
    top = read_bytes(tree.source, file)[:4096].decode(errors="ignore").splitlines()
    return any(tree.named_like(path_parts(line)[-1]) for line in top)
