"""Which columns of a table hold a box, by its header or else by the shape of its rows."""

import math
import re
from typing import NamedTuple

from thorflow.data.readers.annotations import number
from thorflow.data.sheet import Sheet
from thorflow.data.sources.samples import IMAGE_SUFFIXES
from thorflow.data.sources.text import TITLE_LINES
from thorflow.data.sources.written_paths import path_parts
from thorflow.errors import InputError
from thorflow.settings import SourceSettings

# Without spaces and marks, and the likeliest first.
_HEADINGS = {
    "image": "filename imagepath imagename imagefilename file filepath path image img imageid url",
    "class": "class classname label labelname categoryname category name classid categoryid",
    "xmin": "xmin x1 left xtl bboxx bboxleft bboxxmin",
    "ymin": "ymin y1 top ytl bboxy bboxtop bboxymin",
    "xmax": "xmax x2 right xbr bboxxmax",
    "ymax": "ymax y2 bottom ybr bboxymax",
    "xcentre": "xcenter xcentre centerx centrex cx xc",
    "ycentre": "ycenter ycentre centery centrey cy yc",
    "x": "x",
    "y": "y",
    "w": "bboxwidth boxwidth bboxw w width",
    "h": "bboxheight boxheight bboxh h height",
    "bbox": "bbox box",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "split": "split set subset",
    "difficult": "difficult",
    "crowd": "iscrowd crowd isgroupof",
}
_FROM_ZERO = {"x0": "x1", "y0": "y1", "x1": "x2", "y1": "y2"}
FORMS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("xmin", "ymin", "w", "h"),
    ("xcentre", "ycentre", "w", "h"),
    ("x", "y", "w", "h"),
    ("bbox",),
)
# In a row's shape, i is an image, n a number, t other text, and - an empty cell.
_WITHOUT_HEADER = {
    "innnnt-*": "image xmin ymin xmax ymax class",  # RetinaNet
    "itnnnn-*": "image class xmin ymin xmax ymax",
    "inntnnnn-*": "image width height class xmin ymin xmax ymax",  # TensorFlow
    "[tn]nnnninn-*": "class xmin ymin w h image width height",  # makesense
    "[t-]itnn..nn(..)?": "split image class xmin ymin - - xmax ymax",  # AutoML
}


class BoxColumns(NamedTuple):
    first_line: int
    """Of the header, or without one of the data."""
    places: dict[str, int]
    form: tuple[str, ...]
    has_header: bool = True


def box_columns(sheet: Sheet, settings: SourceSettings) -> BoxColumns | None:
    top = sheet.top(2 * TITLE_LINES)
    for line, cells in top:
        if found := _by_header(cells, settings, sheet.where(line)):
            return BoxColumns(line, *found)
    shapes = [(line, "".join(map(_kind, cells))) for line, cells in top]
    with_images = [(line, shape) for line, shape in shapes if "i" in shape]
    for pattern, keys in _WITHOUT_HEADER.items():
        if any(re.fullmatch(pattern, shape) for _, shape in with_images):
            places = {key: place for place, key in enumerate(keys.split())}
            return BoxColumns(with_images[0][0], places, FORMS["w" in places], has_header=False)
    return None


def _by_header(
    cells: list[str], settings: SourceSettings, where: str
) -> tuple[dict[str, int], tuple[str, ...]] | None:
    headings = list(map(heading, cells))
    if "x0" in headings:
        headings = [_FROM_ZERO.get(each, each) for each in headings]
    wanted = {key: names.split() for key, names in _HEADINGS.items()}
    for key, given in (("image", settings.path_column), ("class", settings.label_column)):
        wanted[key] = [heading(given)] if given else wanted[key]
    present = {key: [name for name in names if name in headings] for key, names in wanted.items()}
    used = {key: names[0] for key, names in present.items() if names}
    form = next((form for form in FORMS if used.keys() >= set(form)), None)
    if form is None or "image" not in used or (settings.label_column and "class" not in used):
        return None
    # `width` is the box's only if nothing else gives that.
    taken = {used[key] for key in form}
    used = {key: name for key, name in used.items() if key in form or name not in taken}
    if twice := [name for name in used.values() if headings.count(name) > 1]:
        raise InputError(f"{where} has two columns called {twice[0]}.")
    return {key: headings.index(name) for key, name in used.items()}, form


def heading(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.casefold())


def _kind(cell: str) -> str:
    if path_parts(cell)[-1].endswith(IMAGE_SUFFIXES):
        return "i"
    return "-" if not cell else "t" if math.isnan(number(cell)) else "n"
