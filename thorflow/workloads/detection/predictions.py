"""How `predict` shows and writes boxes."""

import contextlib
import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from thorflow.records.model import ModelSpec
from thorflow.workloads.drawing import SURE
from thorflow.workloads.predictions import Json, Predictions, Writer

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class BoxPredictions(Predictions):
    predictor = "thorflow.workloads.detection.predictor:BoxFinder"
    has_json = True

    def confidence(self, prediction: Json) -> float:
        return min((max(box["score"], 1 - box["score"]) for box in prediction["boxes"]), default=1)

    def gist(self, prediction: Json) -> list[str]:
        return [box["label"] for box in prediction["boxes"] if box["score"] >= SURE]

    def gist_of_outputs(self, outputs: np.ndarray, model: ModelSpec) -> np.ndarray:
        found = outputs.reshape(-1, 6)
        return np.array(model.classes)[found[found[:, 4] >= SURE, 5].astype(int)]

    def note_guess(self, folder: Path, name: str, prediction: Json) -> Path:
        """As LabelMe and X-AnyLabeling open it."""
        shapes: list[Json] = [
            {
                "label": box["label"],
                "points": [box["box"][:2], box["box"][2:]],
                "shape_type": "rectangle",
                "group_id": None,
                "flags": {},
            }
            for box in prediction["boxes"]
            if box["score"] >= SURE
        ]
        sizes = {"imageWidth": prediction["width"], "imageHeight": prediction["height"]}
        document = {"version": "5.0.0", "flags": {}, "shapes": shapes, "imageData": None, **sizes}
        (folder / name).with_suffix(".json").write_text(json.dumps(document | {"imagePath": name}))
        return folder / name

    def describe(self, prediction: Json) -> str:
        counts = Counter(box["label"] for box in prediction["boxes"] if box["score"] >= SURE)
        found = ", ".join(f"{count} {label}" for label, count in counts.most_common()) or "nothing"
        doubtful = len(prediction["boxes"]) - counts.total()
        return f"{prediction['image']}  {found}" + (
            f" (and {doubtful} below {SURE:.0%})" if doubtful else ""
        )

    def csv_rows(self, prediction: Json, classes: Sequence[str]) -> list[Json]:
        """As preparation reads them. An image without boxes has a row with only its name."""
        image = {
            "filename": prediction["image"],
            "width": prediction["width"],
            "height": prediction["height"],
        }
        boxes = prediction["boxes"] or [{"label": "", "score": "", "box": [""] * 4}]
        return [
            image
            | {
                "class": box["label"],
                **dict(zip(_CORNERS, box["box"], strict=True)),
                "score": box["score"],
            }
            for box in boxes
        ]

    @contextlib.contextmanager
    def json_writer(self, text: IO[str], classes: Sequence[str]) -> Iterator[Writer]:
        """A COCO dataset whose annotations have scores. Ids count from 1."""
        ids = {name: index for index, name in enumerate(classes, 1)}
        counts = Counter[str]()
        with tempfile.TemporaryFile("w+") as annotations:

            def add(key: str, file: IO[str], entry: Json) -> None:
                counts[key] += 1
                file.write(
                    "," * (counts[key] > 1) + "\n" + json.dumps({"id": counts[key], **entry})
                )

            def write(prediction: Json) -> None:
                add(
                    "images",
                    text,
                    {
                        "file_name": prediction["image"],
                        "width": prediction["width"],
                        "height": prediction["height"],
                    },
                )
                for box in prediction["boxes"]:
                    left, top, right, bottom = box["box"]
                    width, height = round(right - left, 2), round(bottom - top, 2)
                    entry = {
                        "image_id": counts["images"],
                        "category_id": ids[box["label"]],
                        "score": box["score"],
                    }
                    entry |= {
                        "bbox": [left, top, width, height],
                        "area": round(width * height, 2),
                        "iscrowd": 0,
                    }
                    add("annotations", annotations, entry)

            categories = [{"id": index, "name": name} for name, index in ids.items()]
            text.write(f'{{"info": {{}}, "categories": {json.dumps(categories)},\n"images": [')
            yield write
            text.write('],\n"annotations": [')
            annotations.seek(0)
            shutil.copyfileobj(annotations, text)
            text.write("]}\n")
