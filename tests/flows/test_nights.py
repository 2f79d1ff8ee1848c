import logging

import numpy as np

from tests.support import encode
from thorflow.flows.train import train
from thorflow.registry.versions import resolve_model
from thorflow.storage.folder import Folder


def test_three_nights_with_a_new_class_on_the_last(recipe, tmp_path, caplog):
    def night(run_id, **parameters):
        caplog.clear()
        nightly = {"skip_unchanged": True, "start_from": "champion"}
        overrides = {"retention.keep_runs": 1}
        return train(recipe, run_id=run_id, overrides=overrides, **nightly, **parameters)

    caplog.set_level(logging.INFO, "thorflow")
    first = night("monday")
    assert (first.version, first.promoted, first.unchanged) == (1, True, False)
    assert night("tuesday") == first.model_copy(update={"unchanged": True})
    assert "unchanged since colours@1" in caplog.text

    for split, count in (("train", 15), ("val", 4)):
        for number in range(count):
            white = encode(np.full((8, 8, 3), 255 - number, np.uint8))
            Folder(str(tmp_path / "images")).write(f"{split}/white/{number}.png", white)
    third = night("wednesday")
    assert "Read 19 new or changed files of 76" in caplog.text
    assert "weights that know 3 of the 4 classes" in caplog.text
    assert "on the 3 classes that they share" in third.promotion_reason
    assert resolve_model("colours@champion", third.store).meta["parent"] == "colours@1"
    assert [path.parent.name for path in tmp_path.glob("store/runs/*/*/checkpoints")] == [
        "wednesday"
    ]

    assert night("wednesday", restart_from="publish").version == 2
    assert "Published colours@2" in caplog.text
    assert "Training" not in caplog.text
