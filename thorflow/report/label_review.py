"""The training images to look at again, as galleries and as a CSV file."""

import csv
import io

import numpy as np
from PIL import Image

from thorflow.data.dataset import PreparedDataset
from thorflow.data.delimited import inert
from thorflow.data.file_names import file_names, shared_folder
from thorflow.registry.label_review import PROBABLY_WRONG, UNLIKE_ALL_OTHERS, LabelReview
from thorflow.storage.folder import Folder
from thorflow.workloads.report_parts import Gallery, Photo
from thorflow.workloads.thumbnails import small_jpeg

FILE = "labels-to-check.csv"
_SHOWN = 18
_HEAD = ("image", "label", "likely", "doubt", "probably_wrong", "unlike_all_others")


def report_labels(review: LabelReview, dataset: PreparedDataset, folder: Folder) -> list[Gallery]:
    """Writes the file, which has every training image, the most doubtful first."""
    urls = file_names(dataset, range(len(review.given)), "train")
    by_doubt, by_strangeness = (
        np.argsort(np.negative(each), kind="stable").tolist()
        for each in (review.doubts, review.strangeness)
    )
    wrong = [at for at in by_doubt if review.doubts[at] > PROBABLY_WRONG]
    strange = [at for at in by_strangeness if review.strangeness[at] > UNLIKE_ALL_OTHERS]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_HEAD)
    for at in by_doubt:
        texts = map(inert, (urls[at], review.given[at], review.likely[at]))
        flags = review.doubts[at] > PROBABLY_WRONG, review.strangeness[at] > UNLIKE_ALL_OTHERS
        writer.writerow([*texts, round(review.doubts[at], 4), *map(int, flags)])
    folder.write(FILE, text.getvalue().encode())
    split = dataset.split("train")
    shared = shared_folder(urls)

    def gallery(title: str, meaning: str, places: list[int]) -> Gallery:
        photos = [
            Photo(
                _caption(review, at),
                small_jpeg(Image.fromarray(split.pixels(at))),
                urls[at].removeprefix(shared),
            )
            for at in places[:_SHOWN]
        ]
        note = (
            f"{len(places):,} of the {len(urls):,} training images {meaning}. No label was "
            f"changed. {FILE}, beside the model, lists all."
        )
        return Gallery(title, note, photos)

    galleries = [
        gallery("Labels to check", "get another label from a model that never saw them", wrong),
        gallery("Unlike all other images", "resemble no other", strange),
    ]
    return [each for each in galleries if each.photos]


def _caption(review: LabelReview, at: int) -> str:
    given = review.given[at]
    likely = review.likely[at]
    return given if given == likely else f"{given}, but looks like {likely}"
