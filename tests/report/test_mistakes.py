"""The confusion matrix, the table of classes and the gallery."""

import base64
import io
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from markdown_it import MarkdownIt
from PIL import Image
from sklearn.metrics import confusion_matrix

from tests.browser import browser_page
from tests.support import COLOURS, write_colours
from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.records.evaluation import Evaluation
from thorflow.report.content import describe_scores
from thorflow.report.templates import render
from thorflow.report.text import as_markdown
from thorflow.training.jobs import DatasetRef
from thorflow.workloads.class_scores import class_groups, class_metrics
from thorflow.workloads.classification.workload import Classification
from thorflow.workloads.confusion import confident_mistakes, confusion_of

NAME = "<img src=x> [a](b) *c* | &amp; {{ 7 }}"
AS_HTML = "&lt;img src=x&gt; [a](b) *c* | &amp;amp; {{ 7 }}"


def report_of(classes, truth, predicted, sureness=None, dataset=None):
    scores = Evaluation(
        metrics=class_metrics(truth, predicted),
        samples=len(truth),
        groups=class_groups(classes, truth, predicted),
        confusion=confusion_of(classes, truth, predicted),
        mistakes=confident_mistakes(classes, np.arange(len(truth)), truth, predicted, sureness)
        if dataset
        else (),
    )
    return describe_scores(Classification(), "net@1", scores, "photos", dataset)


@settings(max_examples=30)
@given(strategies.integers(2, 60), strategies.integers(1, 300), strategies.integers(0, 99))
def test_the_matrix_is_scikit_learns_or_its_most_confused_part(classes, samples, seed):
    truth, predicted = np.random.default_rng(seed).integers(0, classes, (2, samples))
    expected = confusion_matrix(truth, predicted, labels=range(classes))
    confusion = confusion_of(list(map(str, range(classes))), truth, predicted)
    shown = list(map(int, confusion.classes))
    np.testing.assert_array_equal(confusion.counts, expected[np.ix_(shown, shown)])
    totals = np.sum(confusion.counts, axis=1) + confusion.elsewhere
    np.testing.assert_array_equal(totals, expected.sum(1)[shown])
    np.fill_diagonal(expected, 0)
    largest = sorted(expected[expected > 0], reverse=True)[:10]
    assert [expected[int(m.truth), int(m.predicted)] for m in confusion.mix_ups] == largest
    assert [mix_up.samples for mix_up in confusion.mix_ups] == largest
    assert all({m.truth, m.predicted} <= set(confusion.classes) for m in confusion.mix_ups[:5])


@pytest.fixture
def with_gallery(tmp_path):
    write_colours(tmp_path / "images", train=1, val=3)
    (tmp_path / "images/val/red/002.png").rename(tmp_path / f"images/val/red/{NAME}.png")
    dataset = DatasetRef(
        store=str(tmp_path), fingerprint=prepare(f"{tmp_path}/images", str(tmp_path)).fingerprint
    )
    truth = PreparedDataset(dataset.store, dataset.fingerprint).split("val").labels
    predicted, sureness = np.ones(9, int), np.log(np.where(truth == 2, 0.9, 0.6))
    return lambda: report_of(("blue", NAME, "red"), truth, predicted, sureness, dataset)


def test_the_gallery_shows_the_surest_mistakes_with_their_files(with_gallery, tmp_path):
    gallery = with_gallery().details[-1]
    assert gallery.note.endswith(f"{tmp_path}/images/val/")
    assert [photo.title for photo in gallery.photos] == [
        *[f"red, taken for {NAME} (90.0%)"] * 3,
        *[f"blue, taken for {NAME} (60.0%)"] * 3,
    ]
    assert f"red/{NAME}.png" in [photo.file for photo in gallery.photos]
    for photo in gallery.photos:
        shown = Image.open(io.BytesIO(base64.b64decode(photo.data_url().partition(",")[2])))
        colour = COLOURS[photo.file.partition("/")[0]]
        np.testing.assert_allclose(np.mean(shown, axis=(0, 1)), colour, atol=10)


def test_names_of_classes_and_files_stay_text(with_gallery):
    report = with_gallery()
    markdown = MarkdownIt().enable("table").render(as_markdown(report))
    for html in (render("page.html", report=report), markdown):
        assert "<img src=x>" not in html and "<a " not in html
        assert f"red/{AS_HTML}.png" in html and html.count("<img ") == 6
    assert not ElementTree.fromstring(render("matrix.svg", part=report.details[0])).findall(
        ".//{*}img"
    )


def test_a_damaged_dataset_costs_only_the_gallery(with_gallery, tmp_path, caplog):
    next(tmp_path.glob("datasets/*/*val.*.files.json")).write_text("[]")
    assert [part.title[:9] for part in with_gallery().details] == ["Confusion", "Each clas"]
    assert "no pictures of mistakes" in caplog.text


def test_a_thousand_classes_fit_a_phone():
    classes = [f"a rather long name of class {number}" for number in range(1000)]
    truth = np.repeat(np.arange(1000), 50)
    predicted = np.where(np.arange(50_000) % 50 < truth // 25, truth ^ 1, truth)
    report = report_of(classes, truth, predicted)
    assert "The other 900 are left out" in as_markdown(report)
    with browser_page(viewport={"width": 360, "height": 740}) as page:
        page.set_content(render("page.html", report=report))
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        matrix = page.locator(".matrix").bounding_box()
        assert matrix["x"] + matrix["width"] <= 360
        assert page.locator(".matrix .miss").first.inner_text() == "39"
        assert page.locator("details tr").count() == 1 + 980
