"""A report's files beside the model: a self-contained page, and events for TensorBoard."""

from tensorboardX import SummaryWriter

from thorflow.report.content import Report
from thorflow.report.templates import render
from thorflow.storage.folder import Folder
from thorflow.storage.scratch import scratch_folder

PAGE = "report.html"
# TensorBoard finds its files by the word tfevents.
EVENTS = "events.out.tfevents.thorflow"


def write_report(folder: Folder, report: Report) -> str:
    """Returns the page's URL."""
    folder.write(EVENTS, _events(report))
    folder.write(PAGE, render("page.html", report=report).encode())
    return folder.url_of(PAGE)


def _events(report: Report) -> bytes:
    curves = {chart.tag: chart.points for chart in report.charts}
    curves |= {tag: [point] for tag, point in report.finals.items()}
    with scratch_folder() as scratch:
        with SummaryWriter(str(scratch)) as writer:
            for tag, points in curves.items():
                for step, value in points:
                    writer.add_scalar(tag, value, step)
        (file,) = scratch.iterdir()
        return file.read_bytes()
