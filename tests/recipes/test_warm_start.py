"""What a run takes from the weights that it starts from."""

import pytest

from tests.support import write_colours
from thorflow.data.prepare import prepare
from thorflow.errors import InputError
from thorflow.recipes.automatic import settle_for_data, settle_network
from thorflow.recipes.candidates import candidate_settings, choose_candidate
from thorflow.recipes.load import load_settings
from thorflow.records.model import ModelSpec, Provenance
from thorflow.records.transfer import Search
from thorflow.registry.lineage import find_parent
from thorflow.registry.versions import Registry
from thorflow.settings import ModelSettings, Preprocessing
from thorflow.storage.document import sha256
from thorflow.storage.provenance import provenance
from thorflow.workloads.catalog import prepare_for_training

NETWORK = ModelSettings(name="resnet34", shortcut="C", head_bias=False, batch_norm_epsilon=1e-4)
INPUT = Preprocessing(size=96, crop_share=0.9, mean=(0.1, 0.2, 0.3), std=(0.5, 0.5, 0.5))


def publish(folder, name, network=NETWORK):
    (folder / "weights").write_bytes(b"never loaded")
    spec = ModelSpec(model=network, classes=("blue", "green", "red"), preprocessing=INPUT)
    model = spec.with_weights(str(folder / "weights"), sha256(b"never loaded"))
    Registry(str(folder), name).publish("earlier", model, Provenance(**provenance()))


def settled(folder, overrides):
    write_colours(folder / "photos", side=40, train=6, val=1)
    fingerprint = prepare(str(folder / "photos"), str(folder)).fingerprint
    settings = load_settings("finetune", {"store": str(folder), "name": "pets"}, overrides)
    return settle_for_data(settle_network(settings), fingerprint)


@pytest.mark.parametrize("start", ["latest", "pets@1"])
def test_a_warm_start_keeps_the_head_the_network_and_the_preprocessing(tmp_path, start):
    publish(tmp_path, "pets")
    settings = settled(tmp_path, {"train.start_from": start})
    assert (settings.model, settings.data.preprocessing) == (NETWORK, INPUT)
    assert not settings.train.new_head
    assert find_parent(settings).title == "pets@1"


def test_the_first_night_is_a_plain_start_from_the_pretrained_weights(tmp_path):
    publish(tmp_path, "imagenet")
    plain = settled(tmp_path, {"train.start_from": "imagenet@latest"})
    first = settled(
        tmp_path, {"train.start_from": "champion", "train.pretrained": "imagenet@latest"}
    )
    assert (first.model, first.data) == (plain.model, plain.data)
    assert first.train.new_head and plain.train.new_head
    assert first.data.preprocessing == INPUT.model_copy(update={"fit": "squash", "crop_share": 1})
    assert find_parent(first) == find_parent(plain)


def test_a_value_that_is_set_wins_over_the_champion_s(tmp_path):
    publish(tmp_path, "pets")
    given = {"train.start_from": "latest", "train.new_head": True, "data.preprocessing.size": 64}
    settings = settled(tmp_path, given)
    assert settings.train.new_head and settings.data.preprocessing.size == 64


def test_pretrained_weights_that_do_not_fit_are_named_by_their_own_key(tmp_path):
    publish(tmp_path, "imagenet")
    given = {"train.start_from": "champion", "train.pretrained": "imagenet@1"}
    with pytest.raises(InputError, match=r"train.pretrained is imagenet@1, a resnet34"):
        find_parent(settled(tmp_path, given | {"model.name": "resnet50"}))


@pytest.mark.parametrize(
    ("fits_poorly", "given", "frozen"),
    [
        (False, {}, 3),
        (True, {}, 2),
        (True, {"train.frozen_stages": 3}, 3),
        (True, {"train.budget_minutes": 100}, 2),
        (True, {"train.budget_minutes": 1.6}, 3),
    ],
)
def test_poor_features_have_another_stage_trained(
    tmp_path, monkeypatch, fits_poorly, given, frozen
):
    found = Search(
        candidates=(), chosen=1, score_title="", reason="", seconds=0, fits_poorly=fits_poorly
    )
    monkeypatch.setattr("thorflow.workloads.jobs.search", lambda _: found)
    monkeypatch.setattr(
        "thorflow.workloads.classification.planner._forward_seconds", lambda *_: 0.1
    )
    publish(tmp_path, "old")
    publish(tmp_path, "modern", ModelSettings(name="convnext_tiny"))
    write_colours(tmp_path / "photos", side=40, train=40, val=1)
    places = {"store": str(tmp_path), "data.source": str(tmp_path / "photos")}
    candidates = {"train.candidates": ["old@1", "modern@1"]}
    options = candidate_settings(load_settings("finetune", places, candidates, given))
    settings, search = choose_candidate(options, prepare_for_training(options[0]))
    assert (settings.model.name, settings.train.frozen_stages) == ("convnext_tiny", frozen)
    assert ("more of it is trained" in search.reason) == (frozen == 2)
