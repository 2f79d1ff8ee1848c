"""The scenes of `sources`, as annotation tools and spreadsheets export them."""

import csv
import io
import json
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import openpyxl

from tests.workloads.detection.sources import HEIGHT, WIDTH, of_split, put


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def save_workbook(path, rows, **other_sheets):
    book = openpyxl.Workbook()
    for sheet, own in [
        (book.active, rows),
        *((book.create_sheet(k), v) for k, v in other_sheets.items()),
    ]:
        for row in own:
            sheet.append(row)
    path.parent.mkdir(parents=True, exist_ok=True)
    book.save(path)


def each_split(root, made):
    """Writes the images into a folder for each split."""
    for split in ("train", "val"):
        scenes = of_split(made, split)
        for name, pixels, _ in scenes:
            put(root / f"{split}/{name}.png", pixels)
        yield split, [(f"{name}.png", boxes) for name, _, boxes in scenes]


def write_labelme(root, made):
    for split, scenes in each_split(root, made):
        for name, boxes in scenes:
            # Drawn from the bottom right, as LabelMe then keeps them.
            shapes = [
                {"label": label, "points": [[x2, y2], [x, y]], "shape_type": "rectangle"}
                for label, x, y, x2, y2 in boxes
            ]
            content = {"flags": {}, "shapes": shapes, "imagePath": f"..\\shots\\{name}"}
            content |= {"imageData": None, "imageHeight": HEIGHT, "imageWidth": WIDTH}
            put(root / split / name.replace(".png", ".json"), json.dumps(content, indent=1))


def write_cvat(root, made):
    lines = ['<?xml version="1.0" encoding="utf-8"?>', "<annotations>", "<version>1.1</version>"]
    for split, scenes in each_split(root / "images", made):
        for name, boxes in scenes:
            lines.append(f'<image name="{name}" subset="{split.title()}" width="80" height="60">')
            lines += [
                f'<box label={quoteattr(label)} xtl="{x}" ytl="{y}" xbr="{x2}" ybr="{y2}"/>'
                for label, x, y, x2, y2 in boxes
            ]
            lines.append("</image>")
    put(root / "annotations.xml", "\n".join([*lines, "</annotations>"]))


def region(label, x, y, x2, y2):
    shares = {
        "x": x / WIDTH,
        "y": y / HEIGHT,
        "width": (x2 - x) / WIDTH,
        "height": (y2 - y) / HEIGHT,
    }
    return {key: 100 * share for key, share in shares.items()} | {"rectanglelabels": [label]}


ORIGINAL = {"original_width": WIDTH, "original_height": HEIGHT}


def studio_task(link, *values, **more):
    result = [ORIGINAL | {"type": "rectanglelabels", "value": value} for value in values]
    return {"data": {"image": link}, "annotations": [{"result": result, **more}]}


def write_label_studio(root, made):
    tasks = [
        studio_task(
            f"/data/local-files/?d={quote(f'{split}/{name}', '')}", *(region(*b) for b in boxes)
        )
        for split, scenes in each_split(root, made)
        for name, boxes in scenes
    ]
    put(root / "project-1.json", json.dumps(tasks, indent=1))


def flat_tasks(root, made):
    return [
        {"annotation_id": 1, "annotator": 1, "image": f"/data/upload/3/0a1b2c3d-{name}"}
        | {"label": [ORIGINAL | region(*box) for box in boxes]}
        for _, scenes in each_split(root, made)
        for name, boxes in scenes
    ]


def write_label_studio_min(root, made):
    put(root / "project-1.json", json.dumps(flat_tasks(root, made), indent=1))


def write_label_studio_csv(root, made):
    tasks = flat_tasks(root, made)
    rows = [[1, 1, t["image"], json.dumps(t["label"]) if t["label"] else ""] for t in tasks]
    put(root / "project-1.csv", as_csv([list(tasks[0]), *rows]))


def write_createml(root, made):
    def entry(label, x, y, x2, y2):
        centre = {"x": (x + x2) / 2, "y": (y + y2) / 2, "width": x2 - x, "height": y2 - y}
        return {"label": label, "coordinates": centre}

    for split, scenes in each_split(root, made):
        content = [{"image": n, "annotations": [entry(*b) for b in boxes]} for n, boxes in scenes]
        put(root / split / "_annotations.createml.json", json.dumps(content, indent=1))


def write_vgg(root, made):
    def outline(label, x, y, x2, y2):
        shape = {"name": "polygon", "all_points_x": [x, x2, x], "all_points_y": [y, y, y2]}
        return {"shape_attributes": shape, "region_attributes": {"label": label}}

    content = {
        name: {"filename": name, "regions": {n: outline(*box) for n, box in enumerate(boxes)}}
        for _, scenes in each_split(root, made)
        for name, boxes in scenes
    }
    put(root / "labels_my-project.json", json.dumps(content, indent=1))


def write_labelimg_yolo(root, made):
    """Each folder has a list of classes in an order of its own."""
    for split, scenes in each_split(root, made):
        names = sorted({box[0] for _, boxes in scenes for box in boxes}, reverse=split == "val")
        put(root / split / "classes.txt", "\n".join(names))
        for name, boxes in scenes:
            lines = [
                f"{names.index(label)} {(x + x2) / 2 / WIDTH} {(y + y2) / 2 / HEIGHT} "
                f"{(x2 - x) / WIDTH} {(y2 - y) / HEIGHT}\n"
                for label, x, y, x2, y2 in boxes
            ]
            put(root / split / name.replace(".png", ".txt"), "".join(lines))


def table_writer(header, row, ending="csv"):
    def write(root, made):
        rows = [header.split()] if header else []
        for _, scenes in each_split(root, made):
            for name, boxes in scenes:
                rows += [row(name, *box) for box in boxes]
                if not boxes:
                    rows.append(
                        [cell if cell == name else "" for cell in row(name, "", 0, 0, 0, 0)]
                    )
        if ending == "xlsx":
            save_workbook(root / "boxes.xlsx", rows)
        else:
            put(root / "boxes.csv", as_csv(rows))

    return write


def with_size(name, label, x, y, x2, y2):
    return [name, label, x, y, x2 - x, y2 - y]


def makesense(name, label, x, y, x2, y2):
    return [label, x, y, x2 - x, y2 - y, name, WIDTH, HEIGHT]


def centred(name, label, x, y, x2, y2):
    return [
        name,
        label,
        (x + x2) / 2 / WIDTH,
        (y + y2) / 2 / HEIGHT,
        (x2 - x) / WIDTH,
        (y2 - y) / HEIGHT,
    ]


def automl(name, label, x, y, x2, y2):
    return ["", name, label, x / WIDTH, y / HEIGHT, "", "", x2 / WIDTH, y2 / HEIGHT, "", ""]


EXPORTS = {
    "labelme": write_labelme,
    "cvat": write_cvat,
    "label_studio": write_label_studio,
    "label_studio_min": write_label_studio_min,
    "label_studio_csv": write_label_studio_csv,
    "createml": write_createml,
    "labelimg_yolo": write_labelimg_yolo,
    "xywh": table_writer("filename label x y width height", with_size),
    "xlsx": table_writer("Image Class Left Top W H", with_size, "xlsx"),
    "centres": table_writer("file class x_center y_center w h", centred),
    "from_zero": table_writer("image label x0 y0 x1 y1", lambda *row: list(row)),
    "bbox": table_writer("image_id label bbox", lambda *row: [*row[:2], str(with_size(*row)[2:])]),
    "retinanet": table_writer("", lambda name, label, *corners: [name, *corners, label]),
    "automl": table_writer("", automl),
    "makesense": table_writer(
        "label_name bbox_x bbox_y bbox_width bbox_height image_name image_width image_height",
        makesense,
    ),
    "makesense_without_header": table_writer("", makesense),
}
