"""A report's files beside the model: a self-contained page, and events for TensorBoard."""

from thorflow.registry.curves import Point
from thorflow.report.content import Report
from thorflow.report.templates import render
from thorflow.report.tensorboard import encode_events
from thorflow.storage.folder import Folder

PAGE = "report.html"
# TensorBoard finds its files by the word tfevents.
EVENTS = "events.out.tfevents.thorflow"


def write_report(folder: Folder, report: Report) -> str:
    """Returns the page's URL."""
    points = [Point(step, c.tag, value) for c in report.charts for step, value in c.points]
    points += [Point(step, tag, value) for tag, (step, value) in report.finals.items()]
    folder.write(EVENTS, encode_events(points))
    folder.write(PAGE, render("page.html", report=report).encode())
    return folder.url_of(PAGE)
