"""What annotation tools export, what their files declare, and what else lies beside them."""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.workloads.detection.exports import EXPORTS, ORIGINAL, studio_task, write_vgg
from tests.workloads.detection.sources import WRITERS, put, scenes, xml
from thorflow.errors import InputError

BOX = (20, 15, 60, 45)
SHARES = "0.5 0.5 0.5 0.5"


def photo(seed):
    return np.random.default_rng(seed).integers(0, 256, (60, 80, 3), np.uint8)


@pytest.fixture
def source(tmp_path):
    """Writes texts, JSON values and, for a name without content, a photo of its own."""

    def write(files):
        for name, content in files.items():
            if content is None:
                content = photo(list(name.encode()))
            elif not isinstance(content, str):
                content = json.dumps(content)
            put(tmp_path / "source" / name, content)

    return write


@pytest.fixture
def found(prepared, rows):
    def read(**settings):
        data = prepared(**settings)
        return {(row[0], *row[1:5]) for split in ("train", "val") for row in rows(data, split)}

    return read


def yolo(count=6, line="{} " + SHARES, images="images/p{}.png", labels="labels/p{}.txt"):
    files = {images.format(n): None for n in range(count)}
    return files | {labels.format(n): line.format(n % 2) for n in range(count)}


NAMES = {"classes.txt": "bolt\nnut\n"}
BOTH = {("bolt", *BOX), ("nut", *BOX)}
STRAY = {
    "README.md": "Our photos",
    "notes.txt": "Ask about the second camera",
    "settings.json": '{"theme": "dark"}',
    "sitemap.xml": "<urls/>",
    "budget.csv": "item,cost\nlamp,12\n",
    "to_label/new.png": None,
    "previews/t01.png": None,
    "runs/detect/train/results.png": None,
    "runs/detect/predict/labels/t01.txt": "0 0.5 0.5 0.1 0.1",
}


@pytest.mark.parametrize("seed", range(2))
def test_one_set_of_labels_has_one_fingerprint_in_every_format(tmp_path, prepared, seed):
    random = np.random.default_rng(seed)
    made = scenes(int(random.integers(5, 9)), int(random.integers(3, 6)), seed)
    fingerprints = {}
    for name, write in (WRITERS | EXPORTS).items():
        write(tmp_path / name, made)
        own = sum(path.is_file() for path in (tmp_path / name).rglob("*"))
        stray = random.choice(list(STRAY), 6, replace=False).tolist()
        for file in stray:
            put(tmp_path / name / file, STRAY[file] or photo(1))
        data = prepared(name)
        fingerprints[name] = data.fingerprint
        listed = [file for file in stray if not file.startswith("runs/")]
        files = data.files
        assert (files.samples, files.samples + files.annotations) == (len(made), own), name
        assert (files.left_out, files.total) == (len(listed), own + len(listed)), name
        explained = sum(int(entry.reason.split()[0]) for entry in data.unused)
        assert (explained, data.skipped) == (files.left_out + files.folders_left_out, ()), name
    assert fingerprints == dict.fromkeys(fingerprints, fingerprints["voc"])


def test_the_vgg_annotator_s_images_without_regions_are_not_labelled_yet(tmp_path, prepared):
    write_vgg(tmp_path / "source", scenes())
    WRITERS["voc"](tmp_path / "voc", {key: s for key, s in scenes().items() if s[1]})
    assert prepared().fingerprint == prepared("voc").fingerprint
    assert prepared().files.left_out == 2


@pytest.mark.parametrize(
    ("shape", "points"),
    [("[2, 3]", " 0.3 0.3 2 0.6 0.7 2"), ("[2, 2]", " .4 .4 .5 .6"), ("[17, 3]", " .4 .4 2" * 17)],
)
def test_a_pose_gives_its_box(source, found, shape, points):
    described = {"data.yaml": f"kpt_shape: {shape}\nnames: [bolt, nut]"}
    source(yolo(line="{} " + SHARES + points) | described)
    assert found() == BOTH


@pytest.mark.parametrize("lists", [("autosplit_train", "autosplit_val"), ("first", "second")])
def test_declared_lists_give_the_splits(source, prepared, lists):
    names = [f"./images/p{n}.png\n" for n in range(8)]
    described = "train: {}.txt\nval: {}.txt\nnames: [bolt, nut]".format(*lists)
    texts = {f"{lists[0]}.txt": "".join(names[:4]), f"{lists[1]}.txt": "".join(names[4:])}
    source(yolo(8) | texts | {"data.yaml": described})
    data = prepared()
    assert (data.train_samples, data.val_samples) == (4, 4)


def test_a_list_may_number_its_classes_from_1(source, rows, prepared):
    files = yolo() | {f"labels/p{n}.txt": f"{1 + (n > 3)} {SHARES}" for n in range(6)}
    source(files | {"classes.txt": "1 bolt\n2 nut\n"})
    data = prepared()
    names = [row[0] for split in ("train", "val") for row in rows(data, split)]
    assert (names.count("bolt"), names.count("nut")) == (4, 2)


def test_classes_with_their_own_ids_stay_apart(source, prepared):
    source(yolo() | {"data.yaml": "names: [K, k]"})
    assert prepared().classes == ("K", "k")


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("images/p9.webp.png", "labels/p9.txt"),
        ("images/écrou.png", "labels/%C3%A9crou.txt"),
        ("images/my nut #2.png", "labels/0a1b2c3d-my_nut__2.txt"),
    ],
)
def test_a_label_file_finds_its_image_under_another_spelling(source, found, image, label):
    source(yolo() | NAMES | {image: None, label: "0 0.25 0.25 0.5 0.5"})
    assert found() == BOTH | {("bolt", 0, 0, 40, 30)}


@pytest.mark.parametrize("labels", ["labels/clip{}/{}.txt", "clip{}/Annotations/{}.xml"])
def test_each_of_many_clips_frames_of_one_name_gets_its_own_boxes(source, prepared, rows, labels):
    images = "images/clip{}/{}.png" if "txt" in labels else "clip{}/JPEGImages/{}.png"
    for clip in range(12):
        text = f"{clip} {SHARES}" if "txt" in labels else xml([(clip, *BOX)])
        for frame in range(2):
            source({images.format(clip, frame): None, labels.format(clip, frame): text})
    data = prepared()
    assert (data.train_samples, data.val_samples, len(set(rows(data)))) == (12, 12, 12)


def test_makesense_s_labels_lie_in_a_folder_of_any_name(source, found):
    source(yolo(labels="labels_my-project_2024/p{}.txt") | {"labels.txt": "bolt\nnut"})
    assert found() == BOTH


@pytest.mark.parametrize(
    ("more", "used", "reason"),
    [
        ({"images/p2b.png": None}, 21, None),
        ({f"new/n{n}.png": None for n in range(30)}, 20, "30 images.*no annotation"),
        ({f"images/p{n}.png": None for n in range(20, 32)}, 20, "12 images.*stop before"),
        ({"images/p1_mask.png": None}, 20, "1 image.*mask"),
        ({"images/x.png": None, "labels/y.txt": f"0 {SHARES}"}, 20, "1 image.*may be its own"),
        ({"runs/train/exp/results.png": None}, 20, "1 folder.*plots"),
    ],
)
def test_only_what_lies_among_labelled_images_is_background(source, prepared, more, used, reason):
    source(yolo(20) | NAMES | more)
    data = prepared()
    assert data.train_samples + data.val_samples == used
    assert any(re.match(reason, each.reason) for each in data.unused) if reason else not data.unused


@pytest.mark.parametrize(
    ("beside", "ending"),
    [("SegmentationClass", "png"), ("AnnotationsVisualization", "jpg"), ("masks", "png")],
)
def test_voc_s_masks_and_previews_are_not_its_photos(source, prepared, beside, ending):
    for n in range(6):
        annotation = xml([("bolt", *BOX)]).replace("stale", f"p{n}")
        source({f"Annotations/p{n}.xml": annotation, f"JPEGImages/p{n}.jpg": None})
        source({f"{beside}/p{n}.{ending}": None})
    data = prepared()
    assert "JPEGImages" in data.example_image
    assert data.unused[0].reason.startswith(f"6 images, such as {beside}/p0")


def coco(names, **annotation):
    return {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(names)],
        "categories": [{"id": 0, "name": "bolt"}, {"id": 1, "name": "bolt"}],
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": [20, 15, 40, 30]} | annotation
            for n in range(len(names))
        ],
    }


@pytest.mark.parametrize("others", [range(1, 12), ()])
def test_a_missing_image_s_boxes_go_to_no_namesake(source, prepared, rows, others):
    present = [*(f"cam1/{n}.png" for n in range(12)), *(f"cam2/{n}.png" for n in others)]
    content = coco(["cam2/0.png", *present])
    content["annotations"][0]["bbox"] = [1, 1, 5, 5]
    source(dict.fromkeys(present) | {"boxes.json": content})
    data = prepared()
    assert {tuple(row[1:5]) for split in ("train", "val") for row in rows(data, split)} == {BOX}
    assert [each.reason for each in data.skipped] == ["its image cam2/0.png is not in the source"]


PHOTOS = [f"p{n}.png" for n in range(4)]


def cvat(shape):
    images = "".join(f'<image name="{name}">{shape}</image>' for name in PHOTOS)
    return {"annotations.xml": f"<annotations>{images}</annotations>"}


def labelme(*shapes):
    content = {"shapes": [{"label": "bolt"} | shape for shape in shapes]}
    return {name.replace("png", "json"): content for name in PHOTOS}


def studio(value):
    return {"export.json": [studio_task(f"s3://bucket/{n}?sig=a/b", value) for n in PHOTOS]}


def voc(inside):
    text = f"<annotation><object><name>bolt</name>{inside}</object></annotation>"
    return {name.replace("png", "xml"): text for name in PHOTOS}


def video():
    boxes = [
        f'<box frame="{n}" outside="{int(n == 4)}" xtl="{20 - 9 * (n == 4)}" '
        'ytl="15" xbr="60" ybr="45"/>'
        for n in range(5)
    ]
    text = f'<annotations><track label="bolt">{"".join(boxes)}</track></annotations>'
    return {"annotations.xml": text} | {f"frame_{n:06}.PNG": None for n in range(5)}


ON_ITS_SIDE = "<xmin>25</xmin><ymin>10</ymin><xmax>55</xmax><ymax>50</ymax>"
TURN = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
SHAPES = {
    "coco, turned": {"a.json": coco(PHOTOS, bbox=[25, 10, 30, 40], attributes={"rotation": 90})},
    "coco, outline": {"a.json": coco(PHOTOS, bbox=[], segmentation=[[20, 15, 60, 20, 30, 45]])},
    "coco, from Windows": {"a.json": coco([f"..\\media\\upload\\4\\cb0618f6-{n}" for n in PHOTOS])},
    "cvat, turned": cvat('<box label="bolt" xtl="25" ytl="10" xbr="55" ybr="50" rotation="270"/>'),
    "cvat, polygon": cvat(
        '<polygon label="bolt" points="20,15;60,20;30,45"/><points label="tip"/>'
    ),
    "cvat, ellipse": cvat('<ellipse label="bolt" cx="40" cy="30" rx="15" ry="20" rotation="90"/>'),
    "cvat, mask": cvat('<mask label="bolt" rle="0, 9" left="20" top="15" width="40" height="30"/>'),
    "cvat, video": video(),
    "labelme, four corners": labelme(
        {"shape_type": "rectangle", "points": [[60, 45], [20, 45], [20, 15], [60, 15]]},
        {"shape_type": "point", "points": [[3, 3]]},
    ),
    "labelme, parts": labelme(
        {"points": [[20, 15], [30, 15], [25, 20]], "group_id": 1},
        {"points": [[50, 40], [60, 45], [55, 45]], "group_id": 1},
    ),
    "studio, turned about its corner": studio(
        {"x": 75, "y": 25, "width": 37.5, "height": 200 / 3, "rotation": 90, "labels": ["bolt"]}
    ),
    "studio, polygon": studio(
        {"points": [[25, 25], [75, 30], [40, 75]], "polygonlabels": ["bolt"]}
    ),
    "voc, turned by CVAT": voc(f"<bndbox>{ON_ITS_SIDE}</bndbox>{TURN}"),
    "voc, roLabelImg": voc(
        "<robndbox><cx>40</cx><cy>30</cy><w>30</w><h>40</h><angle>1.570796</angle></robndbox>"
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_gives_the_upright_box_around_it(source, found, name):
    source(dict.fromkeys(PHOTOS) | SHAPES[name])
    assert found() == {("bolt", *BOX)}


def test_a_circle_is_its_centre_and_a_point_on_it(source, found):
    source(
        dict.fromkeys(PHOTOS) | labelme({"shape_type": "circle", "points": [[40, 30], [46, 38]]})
    )
    assert found() == {("bolt", 30, 20, 50, 40)}


def test_label_studio_s_open_and_cancelled_tasks_are_no_background(source, prepared, found):
    value = {"x": 25, "y": 25, "width": 50, "height": 50}
    tasks = [studio_task(name, value | {"rectanglelabels": ["bolt"]}) for name in PHOTOS]
    tasks[0]["annotations"][0]["ground_truth"] = True
    tasks[0]["annotations"] += studio_task("", value | {"rectanglelabels": ["nut"]})["annotations"]
    apart = [ORIGINAL | {"id": "a", "value": value | more} for more in ({}, {"labels": ["bolt"]})]
    tasks[1]["annotations"] = [{"result": apart}]
    tasks += [studio_task("skipped.png", was_cancelled=True), {"data": {"image": "open.png"}}]
    source(dict.fromkeys([*PHOTOS, "skipped.png", "open.png"]) | {"export.json": tasks})
    assert found() == {("bolt", *BOX)}
    assert (prepared().files.samples, prepared().files.left_out) == (4, 2)


def test_xml_is_read_in_the_encoding_that_it_or_the_setting_names(tmp_path, source, prepared):
    def write(start):
        for name in PHOTOS:
            text = start + xml([("螺栓", *BOX)])
            (tmp_path / "source" / name.replace("png", "xml")).write_bytes(text.encode("gbk"))

    source(dict.fromkeys(PHOTOS))
    write('<?xml version="1.0" encoding="gb2312"?>')
    assert prepared().classes == ("螺栓",)
    write("")
    with pytest.raises(InputError, match=r"p0\.xml.*not UTF-8.*data\.encoding"):
        prepared()
    assert prepared(encoding="gbk").classes == ("螺栓",)


def table(header, row):
    return dict.fromkeys(PHOTOS) | {"a.csv": "\n".join([header, *(f"{n},{row}" for n in PHOTOS)])}


LISTS = {"train.txt": "p0\np1\np2\np3", "val.txt": "p3\np4\np5"}
REFUSED = {
    r"0 is nut in data\.yaml and bolt in classes\.txt": yolo()
    | NAMES
    | {"data.yaml": "names: [nut]"},
    r"p1\.txt, line 1: 1 is no known class": yolo() | {"classes.txt": "bolt"},
    r"p0\.txt, line 1 seems to have keypoints.*\[2, 3\]": yolo(
        line="{} " + SHARES + " .3 .3 2" * 2
    ),
    "7 images have no label file": yolo() | {f"images/{n}.png": None for n in range(7)},
    r"train and val both have images/p3\.png": yolo() | LISTS,
    r"could be a/p0\.png, b/p0\.png": {
        "a/p0.png": None,
        "b/p0.png": None,
        "c.json": coco(["p0.png"]),
    },
    "That is segmentation": {"images/1.png": None, "masks/1.png": None},
    "corner or in a size": table("image,label,bbox", 'bolt,"[2, 3, 40, 30]"'),
    "corner or centre": table("image,label,x,y,w,h", "bolt,0.5,0.5,0.2,0.2"),
    "its numbers are no corners": table("", "30,30,10,10,bolt"),
    "defines entities": dict.fromkeys(PHOTOS)
    | {"a.xml": '<!DOCTYPE a [<!ENTITY b "c">]><annotations><image name="&b;"/></annotations>'},
    "not sound JSON": {"a.json": '{"images": [], "annotations": ' + "[" * 100_000},
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_doubt_or_a_contradiction_is_refused_by_name(source, prepared, message):
    source(REFUSED[message])
    with pytest.raises(InputError, match=message):
        prepared()


CAPPED = """
import resource, sys
from thorflow.data.prepare import prepare
from thorflow.data.targets.boxes import BoxTarget
from thorflow.errors import InputError
import openpyxl, psutil
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29,) * 2)
for source in sys.argv[2:]:
    try:
        prepare(source, sys.argv[1], BoxTarget)
    except InputError as error:
        print(error)
"""


def test_files_beyond_the_limits_are_refused_under_a_cap_on_memory(tmp_path):
    def workbook(folder, member, change):
        EXPORTS["xlsx"](tmp_path / folder, scenes())
        file = tmp_path / folder / "boxes.xlsx"
        with zipfile.ZipFile(file) as old:
            parts = {name: old.read(name) for name in old.namelist()}
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
            for name, data in parts.items():
                new.writestr(name, change(data) if name.endswith(member) else data)

    workbook("texts", "styles.xml", lambda data: data + b" " * 2**27)
    far = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
    workbook("corner", "sheet1.xml", lambda data: data.replace(b"</sheetData>", far))
    put(tmp_path / "long/a.xml", "<annotations><image/>" + " " * 2**26)
    put(tmp_path / "deep/a.json", '{"shapes": ' + "[" * 10**6)
    sources = [tmp_path / name for name in ("texts", "corner", "long", "deep")]
    command = [sys.executable, "-c", CAPPED, tmp_path / "store", *sources]
    lines = subprocess.check_output(command, text=True).splitlines()
    causes = ["limits for a workbook", "4,096 columns", "limit of 64 MiB", "recursion"]
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * 4
    shutil.rmtree(tmp_path / "long")
