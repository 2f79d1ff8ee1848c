"""Records chosen steps with MindSpore's profiler, and stores what it wrote as a zip file."""

import logging
import shutil
from contextlib import ExitStack
from pathlib import Path

import mindspore as ms
from mindspore import profiler

from thorflow.cluster.heartbeat import heart
from thorflow.settings import ProfileSettings
from thorflow.storage.folder import Folder
from thorflow.storage.scratch import scratch_folder

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, settings: ProfileSettings, total_steps: int, folder: Folder) -> None:
        self._folder = folder
        self._last = min(settings.after_step + settings.steps, total_steps)
        self._first = max(0, self._last - settings.steps)
        self._recording: ExitStack | None = None

    def __call__(self, steps_done: int) -> None:
        if self._recording is None and self._first <= steps_done < self._last:
            self._start()
        elif self._recording and steps_done >= self._last:
            heart.expect_delay()
            self._recording.close()
            self._recording = None

    def _start(self) -> None:
        heart.expect_delay()
        self._recording = stack = ExitStack()
        work = stack.enter_context(scratch_folder())
        stack.callback(self._store, work)
        kinds = profiler.ProfilerActivity
        own = {"Ascend": [kinds.NPU], "GPU": [kinds.GPU]}.get(
            ms.get_current_device().device_target, []
        )
        handler = profiler.tensorboard_trace_handler(str(work / "trace"))
        stack.enter_context(profiler.profile(activities=[kinds.CPU, *own], on_trace_ready=handler))

    def _store(self, work: Path) -> None:
        name = f"profile-{self._first + 1}-{self._last}.zip"
        try:
            archive = shutil.make_archive(str(work / "archive"), "zip", work / "trace")
            self._folder.write(name, Path(archive).read_bytes())
            log.info("The profile is at %s", self._folder.url_of(name))
        except Exception as error:  # Training is worth more than its profile.
            log.warning("The profile could not be stored: %s", error)
