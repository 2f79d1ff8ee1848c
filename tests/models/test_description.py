import json

import numpy as np
import pytest
import safetensors.numpy

from thorflow.cli.convert import _from_file
from thorflow.errors import InputError
from thorflow.models.description import as_metadata, described_in_weights
from thorflow.records.calibration import Calibration
from thorflow.records.model import ModelSpec
from thorflow.settings import ModelSettings, Preprocessing

SPEC = ModelSpec(
    model=ModelSettings(name="resnet18", batch_norm_epsilon=1e-4),
    classes=("cat", "dog"),
    preprocessing=Preprocessing(size=288, fit="squash", crop_share=1),
    calibration=Calibration(scale=1, offsets=(0, 0), decision_offsets=(0.5, 0)),
)


def weights_with(metadata):
    return safetensors.numpy.save({"w": np.zeros(1, np.float32)}, metadata)


@pytest.mark.parametrize(
    "data", [b"", b"\xff" * 20, weights_with(None), weights_with({"model": "resnet", "x": "1"})]
)
def test_other_files_describe_nothing(data):
    assert described_in_weights(data, "given") is None


@pytest.mark.parametrize(
    "changes",
    [
        {"classes": "["},
        {"classes": '["cat", "cat"]'},
        {"classes": '["cat", "dog", "cow"]'},
        {"preprocessing": "3"},
        {"model": SPEC.model.model_copy(update={"name": "wide_deep"}).model_dump_json()},
        {"calibration": '{"scale": NaN, "offsets": [0, 0], "decision_offsets": [0, 0]}'},
    ],
)
def test_a_damaged_description_is_bad_input(changes):
    with pytest.raises(InputError, match="description in given is damaged"):
        described_in_weights(weights_with(as_metadata(SPEC) | changes), "given")


def test_the_user_s_settings_and_classes_outrank_the_file_s(tmp_path):
    (file := tmp_path / "pets.safetensors").write_bytes(weights_with(as_metadata(SPEC)))
    given = _from_file(str(file), None, {"data.preprocessing.size": "64"})
    assert (given.preprocessing.size, given.preprocessing.fit) == (64, "squash")
    assert given.network.batch_norm_epsilon == 1e-4
    assert given.with_classes(("Katze", "Hund"), "names").calibration == SPEC.calibration
    assert given.with_classes(("a", "b", "c"), "names").calibration is None


def test_a_file_can_t_name_code_to_run(tmp_path):
    network = json.dumps(SPEC.model.model_dump() | {"name": "mine.py:build"})
    file = tmp_path / "mine.safetensors"
    file.write_bytes(weights_with(as_metadata(SPEC) | {"model": network}))
    with pytest.raises(InputError, match="Say which network"):
        _from_file(str(file), None, {})
