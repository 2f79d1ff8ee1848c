from xml.etree import ElementTree

import pytest
from hypothesis import given, strategies
from markdown_it import MarkdownIt
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import scores_of
from thorflow.registry.curves import MOST_POINTS, Curves
from thorflow.report.chart import BOTTOM, LEFT, RIGHT, TOP, Chart
from thorflow.report.content import Report, describe_scores
from thorflow.report.files import write_report
from thorflow.report.text import as_markdown
from thorflow.storage.folder import Folder
from thorflow.workloads.classification.workload import Classification

NAME = "<img src=x> [a](b) *c* | &amp; {{ 7 }}"


def test_a_class_s_name_stays_text_in_the_page_and_in_markdown(tmp_path):
    report = describe_scores(Classification(), "net@1", scores_of(**{NAME: 1, "cat": 999}), "")
    write_report(Folder(str(tmp_path)), report)
    rendered = MarkdownIt().enable("table").render(as_markdown(report))
    for html in ((tmp_path / "report.html").read_text(), rendered):
        assert "<td>&lt;img src=x&gt; [a](b) *c* | &amp;amp; {{ 7 }}</td>" in html


def test_tensorboard_reads_the_curves(tmp_path):
    chart = Chart("Loss", "train/loss", [(1, 2.5), (2, 1.25)])
    write_report(Folder(str(tmp_path)), Report("net", [], "", [chart], {"val/top1": (2, 0.75)}))
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [(event.step, event.value) for event in events.Scalars("train/loss")] == chart.points
    assert events.Scalars("val/top1")[0].value == 0.75


@given(
    strategies.lists(
        strategies.tuples(
            strategies.integers(1, 10**9), strategies.just(0.0) | strategies.floats(2**-40, 2**100)
        ),
        min_size=1,
    )
)
def test_every_point_lies_inside_the_axes(points):
    line = ElementTree.fromstring(Chart("Loss", "loss", points).svg()).find("{*}polyline")
    drawn = [tuple(map(float, point.split(","))) for point in line.get("points").split()]
    assert len(drawn) == len(points)
    assert all(LEFT <= x <= RIGHT and TOP <= y <= BOTTOM for x, y in drawn)


def test_a_long_history_holds_the_means_of_equal_stretches():
    steps = 4 * MOST_POINTS
    history = Curves.empty(steps)
    for step in range(steps):
        history.add(step / steps, float("nan") if step == 0 else step, 0.5, 0.25, 1)
    curves = history.curves(batch_size=8)
    assert curves["loss"][:2] == [(4, 2), (8, 5.5)]
    assert curves["images_per_second"][-1] == (steps, pytest.approx(32))
    assert curves["refreshes"][-1] == (steps, steps)


@pytest.mark.parametrize(("classes", "has_top5"), [("ab", False), ("abcdef", True)])
def test_an_evaluation_names_its_data_and_shows_top_5_only_where_it_tells(classes, has_top5):
    scores = scores_of(**dict.fromkeys(classes, 900))
    rows = dict(describe_scores(Classification(), "net@1", scores, "s3://photos").tables[0].rows)
    assert rows["Data"] == "s3://photos"
    assert rows["Top-1"].startswith("90.00% (8")
    assert ("Top-5" in rows) == has_top5
