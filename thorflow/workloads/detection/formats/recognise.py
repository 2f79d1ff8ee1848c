"""From a source's files to one annotation for each labelled image."""

from thorflow.data.sources.notes import counted
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError
from thorflow.workloads.detection.formats import cntk, coco, table, voc, yolo
from thorflow.workloads.detection.formats.annotations import Annotation
from thorflow.workloads.detection.formats.tree import Tree

_FORMATS = {
    "coco": ("COCO's JSON", coco.is_present, coco.read),
    "voc": ("Pascal VOC's XML", voc.is_present, voc.read),
    "cntk": ("CNTK's map and ROI files", cntk.is_present, cntk.read),
    "yolo": ("YOLO's text files", yolo.is_present, yolo.read),
    "table": ("a table", table.is_present, table.read),
}


def read_annotations(tree: Tree) -> list[Annotation]:
    source = tree.source
    present = [
        key
        for key, (_, is_present, _) in _FORMATS.items()
        if source.allows(key) and is_present(tree)
    ]
    if not present:
        named = (
            "" if source.settings.format == "auto" else f" of data.format {source.settings.format}"
        )
        raise InputError(
            f"{source.location} has no boxes{named}. Give the folder or archive that holds the "
            "images and their annotations: VOC's XML, COCO's JSON, YOLO's text files, CNTK's "
            "ROI files, or a CSV file with filename, class, xmin, ymin, xmax and ymax."
        )
    title, _, read = _FORMATS[present[0]]
    source.notes.lead(f"Found boxes in {title}.")
    if others := " and ".join(present[1:]):
        source.notes.warn(
            f"It also has boxes as {others}, which are not used. data.format chooses."
        )
    by_image: dict[FileNode, Annotation] = {}
    for annotation in read(tree):
        first = by_image.setdefault(annotation.image, annotation)
        if first is not annotation:
            _merge(tree, first, annotation)
    if unlabelled := [image for image in tree.images if image not in by_image]:
        images = f"{counted(len(unlabelled), 'image')}, such as {source.shown(unlabelled[0])}"
        source.notes.leave(source.location, f"{images}: no annotation, not even an empty one")
    included = [each for each in by_image.values() if source.is_included(each.image)]
    if excluded := len(by_image) - len(included):
        source.notes.leave(
            source.location, f"{counted(excluded, 'image')}: left out by data.include"
        )
    return included


def _merge(tree: Tree, first: Annotation, second: Annotation) -> None:
    """A file may spell an image's path in two ways, or repeat what another file says."""
    first.splits |= second.splits | {each.file.name for each in (first, second) if each.file}
    if first.file == second.file:
        first.boxes += second.boxes
    elif sorted(str(box[:2]) for box in first.boxes) != sorted(
        str(box[:2]) for box in second.boxes
    ):
        files = tree.source.shown(*(each.file for each in (first, second) if each.file))
        raise InputError(
            f"{files} give {tree.source.shown(first.image)} different boxes. Choose with "
            "data.labels_file or data.exclude."
        )
