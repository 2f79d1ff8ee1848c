"""Whatever a release made public is still there, and means the same."""

import json
from pathlib import Path

import pytest

from tests.released.surface import UNDOCUMENTED, public_surface

RELEASES = sorted(Path(__file__).parent.glob("*/surface.json"))


@pytest.mark.parametrize("file", RELEASES, ids=lambda file: file.parent.name)
def test_commands_flags_settings_parameters_and_names_remain(file):
    released, today = json.loads(file.read_text()), public_surface()
    released = {
        name: value
        for name, value in released.items()
        if name.partition("(")[2].rstrip(")") not in UNDOCUMENTED
    }
    assert {name: today.get(name, "gone") for name in released} == released
    # A new parameter must be optional, or old calls would fail.
    callables = {name.partition("(")[0] for name in released}
    new = [name for name in today.keys() - released if name.partition("(")[0] in callables]
    assert [name for name in new if "required" in str(today[name])] == []


@pytest.mark.usefixtures("mindspore_here")
def test_the_optimizers_take_their_documented_keywords():
    from mindspore import float32, nn

    from thorflow.optim.sgd import Sgd
    from thorflow.optim.thor import Thor
    from thorflow.settings import Fusion, ThorOptions

    shared = {"momentum": 0.5, "dampening": 0, "nesterov": True, "weight_decay": 0.1}
    shared |= {"no_decay": ["bias"], "rate_factors": {"weight": 2}, "tuned": False}
    own = {"steps_per_epoch": 5, "fusion": Fusion(), "dtype": float32}
    sgd = Sgd(network=nn.Dense(2, 2), rate=0.1, **shared)
    thor = Thor(nn.Dense(2, 2), lambda step: 0.1, 0.03, ThorOptions(), **own, **shared)
    assert sgd.rate(0) == thor.rate(0) == 0.1
