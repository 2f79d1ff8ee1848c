"""YOLO: a text file for each image, with a class's number and a box in shares on each line."""

import re
from collections import defaultdict
from collections.abc import Iterator

from thorflow.data.ledger import counted
from thorflow.data.readers.annotations import Annotation, Box, box_reader, number
from thorflow.data.readers.class_lists import NAMING_FILES, ClassList, ClassLists, nearest
from thorflow.data.readers.shapes import NO_BOX, around, from_centre
from thorflow.data.readers.yolo_yaml import Description, descriptions
from thorflow.data.sources.by_products import A_MASK, without_mask_ending
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.source import folder_of
from thorflow.data.sources.text import filled, is_sum, read_bytes, read_lines
from thorflow.data.sources.volumes import FileNode
from thorflow.data.sources.written_paths import stem_of
from thorflow.errors import InputError

_FIRST_LINE = re.compile(rb"\W*[0-9.]+(\s+-?[0-9.,e-]+){4}")
_UNDESCRIBED = Description({}, {}, {}, 0)
_MOST_SHARE = 1.5
_UNFINISHED = 10
"""So many images without labels at a folder's end have not been looked at yet."""
_AS_BACKGROUND = "If it shows no object, give it an empty label file"

Pairs = dict[FileNode, FileNode]
"""Each image's label file."""


def is_present(tree: FileIndex) -> bool:
    if tree.named:
        return bool(tree.label_files(".yaml", ".yml"))
    return any(
        _in_usual_place(tree, file) or (_namesakes(tree, file) and _has_boxes(tree, file))
        for file in _texts(tree)
    )


def read(tree: FileIndex) -> Iterator[Annotation]:
    described = descriptions(tree)
    lists = ClassLists(tree, {file: each.names for file, each in described.items()})
    pairs, doubtful = _pairs(tree)
    for images in _by_folder(tree.images):
        own = nearest(tree, described, images[0])
        description = described[own[0]] if own else _UNDESCRIBED
        splits = description.split_of(tree.parts(images[0]))
        for image in _with_background(tree, images, pairs, doubtful):
            annotation = Annotation(image, None, in_shares=True, splits=splits)
            if file := pairs.get(image):
                classes = lists.of(file)
                annotation.boxes = _boxes(tree, file, classes, description.keypoint_numbers)
                annotation.classes = classes.declared
            yield annotation


def _texts(tree: FileIndex) -> list[FileNode]:
    return [
        file
        for file in tree.files(".txt")
        if not file.name.lower().endswith(NAMING_FILES) or _in_usual_place(tree, file)
    ]


def _by_folder(nodes: list[FileNode]) -> list[list[FileNode]]:
    folders = defaultdict(list)
    for node in nodes:
        folders[folder_of(node)].append(node)
    return list(folders.values())


def _namesakes(tree: FileIndex, file: FileNode) -> list[FileNode]:
    return tree.near(file.name[: -len(".txt")], tree.parts(file)[:-1])


def _in_usual_place(tree: FileIndex, file: FileNode) -> list[FileNode]:
    """Its images: where `images` stands for `labels`, or else beside it."""

    def apart(image: FileNode) -> list[str]:
        folders = tree.parts(image)[:-1]
        last = max((at for at, part in enumerate(folders) if part.endswith("images")), default=-1)
        return [*folders[: max(last, 0)], "labels", *folders[last + 1 :]]

    own = tree.parts(file)[:-1]
    found = _namesakes(tree, file)
    beside = [image for image in found if folder_of(image) == folder_of(file)]
    return [image for image in found if apart(image) == own] or beside


def _has_boxes(tree: FileIndex, file: FileNode) -> bool:
    return bool(_FIRST_LINE.match(read_bytes(tree.source, file)))


def _pairs(tree: FileIndex) -> tuple[Pairs, set[FileNode]]:
    """Also the folders of images for which some label file has found no image."""
    source = tree.source
    pairs: Pairs = {}
    doubtful: set[FileNode] = set()
    folders = _by_folder(_texts(tree))
    # Folders in the usual place come first, as they have first claim on their images.
    folders.sort(key=lambda files: not any(_in_usual_place(tree, file) for file in files))
    for files in folders:
        found = {file: _in_usual_place(tree, file) for file in files}
        if not any(found.values()):
            if not any(_has_boxes(tree, file) for file in files):
                continue
            taken = set(map(folder_of, pairs))
            found = {
                f: [n for n in _namesakes(tree, f) if folder_of(n) not in taken] for f in files
            }
        orphans = [file for file in files if not found[file] and _has_boxes(tree, file)]
        for file in orphans:
            source.explained[file] = "its image is missing"
            source.ledger.skip(source.url(file), "it has no image")
        for file, images in found.items():
            if image := tree.best(images, stem_of(file.name), file, source.url(file)):
                _pair(tree, pairs, image, file)
                doubtful |= {folder_of(image)} if orphans else set()
    return pairs, doubtful


def _pair(tree: FileIndex, pairs: Pairs, image: FileNode, file: FileNode) -> None:
    source = tree.source
    first = pairs.setdefault(image, file)
    source.used.add(file)
    if first != file and source.read(first).split() != source.read(file).split():
        raise InputError(
            f"{source.shown(first, file)} give {source.shown(image)} different boxes. Leave one "
            "out with data.exclude."
        )


def _with_background(
    tree: FileIndex, images: list[FileNode], pairs: Pairs, doubtful: set[FileNode]
) -> list[FileNode]:
    """Of one folder. An image without a label file is background if it lies among labelled ones."""
    source = tree.source
    labelled = [image for image in images if image in pairs]
    if not labelled:
        return []
    stems = {stem_of(image.name) for image in labelled}
    others = []
    for image in images:
        if image not in pairs and without_mask_ending(stem_of(image.name)) in stems:
            source.explained[image] = A_MASK
        elif image not in pairs and source.is_included(image) and not source.is_excluded(image):
            others.append(image)
    if len(others) > len(labelled):
        raise InputError(
            f"In {source.url(folder_of(images[0]))}, {len(others):,} images have no label file, "
            f"such as {others[0].name}, and only {len(labelled):,} have one. Give those that show "
            "no object an empty file, and move the others to a folder of their own."
        )
    last = max(map(_in_order, labelled))
    late = [image for image in others if _in_order(image) > last]
    if folder_of(images[0]) in doubtful:
        reason = f"one of the label files that lack an image may be its own. {_AS_BACKGROUND}"
        source.explained |= dict.fromkeys(others, reason)
    elif len(late) >= _UNFINISHED:
        reason = f"the labelling of its folder seems to stop before it. {_AS_BACKGROUND}"
        source.explained |= dict.fromkeys(late, reason)
    if background := [image for image in others if image not in source.explained]:
        source.ledger.decide(
            f"In {source.shown(folder_of(images[0]))}, {counted(len(background), 'image')} "
            "without a label file will count as background."
        )
    return labelled + background


def _in_order(image: FileNode) -> str:
    """As labelling tools sort them, with 2 before 10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), image.name.lower())


def _boxes(tree: FileIndex, file: FileNode, classes: ClassList, keypoints: int) -> list[Box]:
    url = tree.source.url(file)
    boxes: list[Box] = []
    for line, text in filled(read_lines(tree.source, file)):
        where = f"{url}, line {line}"
        # A comma is a decimal mark where something else separates the numbers.
        first, *rest = re.split(r",?\s[\s,]*|[;|]\s*" if re.search(r"[\s;|]", text) else ",", text)
        name = classes.name_of(first.strip('"'), where)
        is_title = not (boxes or name) and len(re.findall("[0-9]+", text)) < 5
        if text.startswith("#") or is_sum(first) or is_title:
            tree.source.ledger.leave_row(url, line, "title, comment or totals")
        else:
            boxes.append(Box(name, _corners(list(map(number, rest)), keypoints, where), where))
    return boxes


def _corners(values: list[float], keypoints: int, where: str) -> tuple[float, ...]:
    if len(values) - keypoints in (4, 5) or len(values) == 4:  # One more is a confidence.
        return from_centre(*values[:4])
    if keypoints:
        raise InputError(
            f"{where} has {len(values)} numbers after its class, but kpt_shape gives a box and "
            f"{keypoints} more."
        )
    if len(values) < 6:
        return NO_BOX
    # A keypoint's third number is 0, 1 or 2, for whether it is visible.
    has_flags = len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}
    if has_flags and (len(values) % 2 or max(values) > _MOST_SHARE):
        raise InputError(
            f"{where} seems to have keypoints. Give their kpt_shape in data.yaml, such as "
            f"[{(len(values) - 4) // 3}, 3]."
        )
    return NO_BOX if len(values) % 2 else around(zip(values[::2], values[1::2], strict=True))


READERS = (box_reader("yolo", "YOLO's text files", is_present, read, doubt=9),)
