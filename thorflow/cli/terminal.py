"""The log and the progress bar, both on standard error."""

import logging
import re
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_PROGRESS_LOGGER = "thorflow.tasks.progress"


def harmless(text: str) -> str:
    """A message may quote a name that holds a terminal's commands."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


class Terminal(logging.Handler):
    """Where standard error is not a terminal, progress comes as occasional lines of the log."""

    def __init__(self, *, verbose: bool) -> None:
        super().__init__()
        self._console = Console(
            stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self._bar: Progress | None = None
        self._logger = logging.getLogger("thorflow")
        self._logger.setLevel(logging.DEBUG if verbose else logging.INFO)

    def __enter__(self) -> "Terminal":
        self._logger.addHandler(self)
        self._logger.propagate = False
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._end_bar()
        self._logger.removeHandler(self)
        self._logger.propagate = True

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        if warning or not (record.name == _PROGRESS_LOGGER and self._console.is_terminal):
            text = getattr(record, "on_terminal", None) or record.getMessage()
            self._console.print(harmless(text), style="yellow" if warning else None)

    def show_progress(self, activity: str, done: int, total: int, detail: str = "") -> None:
        if not self._console.is_terminal:
            return
        if self._bar is None:
            self._bar = Progress(
                TextColumn("{task.description}"),
                BarColumn(bar_width=20),
                MofNCompleteColumn(),
                TextColumn("{task.fields[detail]}", markup=False),
                TimeRemainingColumn(),
                TextColumn("left"),
                console=self._console,
                refresh_per_second=2,
                speed_estimate_period=120,
            )
            self._bar.add_task(activity, completed=done, total=total, detail=detail)
            self._bar.start()
        (task,) = self._bar.task_ids
        self._bar.update(task, description=activity, completed=done, total=total, detail=detail)
        if done >= total:
            self._end_bar()

    def _end_bar(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
