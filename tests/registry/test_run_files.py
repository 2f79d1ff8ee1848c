"""What a run writes while it trains: its best weights, and curves for TensorBoard."""

from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import wait_for
from thorflow.registry.best import Best, BestEpochs
from thorflow.registry.check.whole_store import check_store
from thorflow.registry.checkpoints import Checkpoint, Checkpoints
from thorflow.registry.curves import Point
from thorflow.registry.events import EventFiles
from thorflow.registry.runs import Run
from thorflow.report.tensorboard import LiveCurves
from thorflow.settings import Settings
from thorflow.storage.folder import Folder


def losses(steps):
    return [Point(step, "train/loss", step / 2) for step in steps]


def save(run, *best_steps):
    """A checkpoint every ten steps. Returns the files of the best weights after each."""
    checkpoints = Checkpoints(run.folder / "checkpoints", 2, BestEpochs(run.folder))
    best, files = {step: Best(step, {"w": np.full(1, step)}) for step in best_steps}, []
    for number, step in enumerate(best_steps, 1):
        checkpoints.save(Checkpoint(10 * number, 0.0, {"x": np.zeros(1)}, best=best[step]))
        assert checkpoints.wait()
        paths = Path(run.folder.url).glob("best/*/*.safetensors")
        files.append({int(path.parent.name): path.stat().st_ino for path in paths})
    return files


def test_best_weights_are_written_once_and_stay_while_a_checkpoint_needs_them(tmp_path):
    files = save(Run(str(tmp_path), "net", "a"), 5, 5, 25, 25)
    assert [sorted(each) for each in files] == [[5], [5], [5, 25], [25]]
    assert files[0] == files[1]


def test_curves_arrive_while_it_runs_and_a_resumed_run_repeats_none(any_url, tmp_path):
    files = EventFiles(Folder(str(any_url)))
    killed = LiveCurves(files)
    killed.add(losses(range(1, 8)))
    wait_for(lambda: files.last_step() == 7)
    resumed = LiveCurves(files)
    for stretch in (range(1, 5), range(5, 10), range(1, 13)):
        resumed.add(losses(stretch))
    resumed.close()
    for name in files.folder.children():
        Folder(str(tmp_path / "copy")).write(name, files.folder.read(name))
    events = EventAccumulator(str(tmp_path / "copy"), purge_orphaned_data=False).Reload()
    read = [Point(each.step, "train/loss", each.value) for each in events.Scalars("train/loss")]
    assert read == losses(range(1, 13))


def test_a_store_that_refuses_curves_gives_one_warning(tmp_path, caplog):
    (tmp_path / "tensorboard").write_text("a file where the folder belongs")
    live = LiveCurves(EventFiles(Folder(str(tmp_path))))
    live.add(losses([1]))
    live.close()
    assert caplog.text.count("could not be written") == 1


def test_store_check_finds_their_damage_and_expiry_removes_them(tmp_path):
    def problems():
        found = check_store(str(tmp_path), repair=False, rebuild=None)
        return sorted((each.kind, Path(each.path).parent.name) for each in found)

    run = Run(str(tmp_path), "net", "a")
    run.begin(Settings(), "images")
    save(run, 5)
    live = LiveCurves(EventFiles(run.folder))
    live.add(losses([1]))
    live.close()
    assert problems() == []
    for pattern in ("best/*/*.safetensors", "tensorboard/*"):
        next(Path(run.folder.url).glob(pattern)).write_bytes(b"cut short")
    assert problems() == [("damaged", "best"), ("damaged", "tensorboard")]
    run.expire()
    assert run.folder.children() == ["expired.json", "run.json"]
