"""Tells by their names what tools write beside the photos: masks, previews and training runs."""

import posixpath
import re
from collections.abc import Sequence

MASK_FOLDER = (
    r"masks?|segs?|segmentation\w*|gt|gt_?fine|ground[_ ]?truths?|trimaps?|labels?|annotations?"
)
PHOTO_FOLDER = r"(?:jpeg)?images?|imgs?|photos?"
MASK_ENDING = r"[_ .-](?:masks?|seg|segmentations?|gt|ground_?truth|label)(?:_[0-9])?"
RUN_FOLDERS = ("detect", "segment", "pose", "obb", "classify")
"""What Ultralytics makes inside runs/."""
A_TOOL_S_RUNS = "it holds a training tool's plots and predictions"
A_MASK = "a mask or preview of a photo"
SEGMENTATION = (
    "{} has masks, such as {}, and no other labels. That is segmentation, which Thorflow does not "
    "do. It learns a class or boxes for each image."
)
_DERIVED = re.compile(r"segmentation(class|object)\w*|\w*visuali[sz]ations?|previews?")


def is_derived(parts: Sequence[str]) -> bool:
    """For a path in lower case. No folder of photos is called so."""
    return any(map(_DERIVED.fullmatch, parts[:-1]))


def looks_like_mask(parts: Sequence[str]) -> bool:
    """So may a photo, as of someone who wears one. It counts only beside a namesake."""
    stem = posixpath.splitext(parts[-1])[0]
    in_folder = any(re.fullmatch(MASK_FOLDER, part) for part in parts[:-1])
    return in_folder or is_derived(parts) or stem != without_mask_ending(stem)


def without_mask_ending(stem: str) -> str:
    return re.sub(f"{MASK_ENDING}$", "", stem)
