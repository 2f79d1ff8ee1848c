import logging
from pathlib import Path

import numpy as np

from tests.support import encode
from thorflow.data.prepare import prepare
from thorflow.flows.train import train
from thorflow.registry.versions import resolve_model
from thorflow.storage.folder import Folder


def test_nights_with_a_new_class_a_lost_one_and_a_damaged_shard(recipe, tmp_path, caplog):
    def night(run_id, **parameters):
        caplog.clear()
        nightly = {"skip_unchanged": True, "start_from": "champion"}
        overrides = {"retention.keep_runs": 1, "train.with_optimizer_state": True}
        return train(recipe, run_id=run_id, overrides=overrides, **nightly, **parameters)

    caplog.set_level(logging.INFO, "thorflow")
    first = night("monday")
    assert (first.version, first.promoted, first.unchanged) == (1, True, False)
    assert night("tuesday") == first.model_copy(update={"unchanged": True})
    assert "unchanged since colours@1" in caplog.text

    for split, count in (("train", 15), ("val", 12)):
        for number in range(count):
            white = encode(np.full((8, 8, 3), 255 - number - 20 * (split == "val"), np.uint8))
            Folder(str(tmp_path / "images")).write(f"{split}/white/{number}.png", white)
    third = night("wednesday")
    assert "Read 27 new or changed files of 108" in caplog.text
    assert "108 images against 81: 27 added, 0 removed and 0 relabelled" in caplog.text
    assert "weights that know 3 of the 4 classes" in caplog.text
    assert "on the 3 classes that they share" in third.promotion_reason
    assert resolve_model("colours@champion", third.store).record.parent == "colours@1"
    assert third.promoted
    assert [path.parent.name for path in tmp_path.glob("store/runs/*/*/checkpoints")] == [
        "wednesday"
    ]

    assert night("wednesday", restart_from="publish").version == 2
    assert "Published colours@2" in caplog.text
    assert "Training" not in caplog.text
    assert not list(tmp_path.glob("store/runs/*/*/trained/*weights*"))

    # The source is half copied. The refused run then pushes the champion's out of retention.
    for split in ("train", "val"):
        (tmp_path / "images" / split / "white").rename(tmp_path / split)
    refused = night("thursday", epochs=1)
    assert not refused.promoted
    warning = "This run will not become champion. It lacks 1 of the champion's classes: white."
    assert caplog.text.index(warning) < caplog.text.index("Training resnet20")
    report = Path(refused.report_url).read_text()
    for text in ("27 removed", "train.epochs", "Peak rate", recipe, str(tmp_path / "images")):
        assert text in report
    assert "Top-5" not in report

    for split in ("train", "val"):
        (tmp_path / split).rename(tmp_path / "images" / split / "white")
    prepare(str(tmp_path / "images"), third.store)
    for shard in tmp_path.glob("store/shards/*"):
        shard.write_bytes(shard.read_bytes()[:50])
    healed = night("friday", epochs=2)
    assert "is damaged: it differs from its checksum. Preparing the data again." in caplog.text
    assert "new optimizer state" not in caplog.text
    assert "of colours@2 on 48 images of today's validation data" in healed.promotion_reason
