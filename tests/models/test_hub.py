from unittest import mock

import numpy as np
import pytest
from huggingface_hub import constants, errors

from tests import hub
from thorflow.cli.main import main
from thorflow.errors import InputError
from thorflow.models.hub import HubUnreachableError, download
from thorflow.registry.trained import stored_weights
from thorflow.registry.versions import resolve_model
from thorflow.settings.hub import hub_name

TALL = hub.TIMM["pretrained_cfg"] | {"input_size": [3, 256, 128]}


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    hub.use_cache(monkeypatch, tmp_path / "hub")
    return tmp_path / "hub"


def test_an_import_takes_transformers_names_and_what_the_hub_says(hub_cache, tmp_path):
    weights = hub.resnet18()
    theirs = {hub.as_in_transformers(name): values for name, values in weights.items()}
    hub.put(hub_cache, "a/b", theirs, config=hub.TRANSFORMERS, preprocessor_config=hub.PROCESSOR)
    line = f"models import hf:a/b --name net --store {tmp_path} --set data.preprocessing.size=48"
    assert main(line.split()) == 0
    version = resolve_model("net@1", str(tmp_path))
    np.testing.assert_equal(stored_weights(version.ref), weights)
    assert version.ref.classes == ("crane (0)", "cat", "crane (2)")
    assert (version.ref.preprocessing.size, list(version.ref.preprocessing.mean)) == (48, hub.MEAN)
    assert version.record.imported.url == f"hf:a/b@{hub.COMMIT}"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (hub.TIMM | {"architecture": "resnet18d"}, "its architecture is 'resnet18d'"),
        ({"model_type": "swin"}, "its model_type is 'swin'"),
        (hub.TIMM | {"model_args": {"depth": 2}}, "its model_args"),
        (hub.TIMM | {"pretrained_cfg": TALL}, "256 × 128 px"),
        (hub.TRANSFORMERS | {"downsample_in_bottleneck": True}, "downsample_in_bottleneck is True"),
        (hub.TRANSFORMERS | {"depths": [1, 1]}, r"stages of \(1, 1\)"),
    ],
)
def test_another_network_is_refused(hub_cache, config, cause):
    hub.put(hub_cache, "a/b", config=config)
    with pytest.raises(InputError, match=cause):
        download(hub_name("hf:a/b"))


@pytest.mark.parametrize(
    ("processor", "expected"),
    [
        ({}, {"size": 64, "crop_share": 0.875, "fit": "crop", "interpolation": "bilinear"}),
        ({"resample": 3}, {"interpolation": "bicubic"}),
        ({"do_normalize": False}, {"mean": (0, 0, 0), "std": (1, 1, 1)}),
        ({"do_normalize": False, "do_rescale": False}, {"std": (1 / 255,) * 3}),
        ({"size": {"height": 48, "width": 48}}, {"size": 48, "crop_share": 1, "fit": "squash"}),
        ({"do_center_crop": True, "crop_size": 48}, {"size": 48, "crop_share": 0.75}),
    ],
)
def test_a_processor_s_steps_are_taken_over(hub_cache, processor, expected):
    given = hub.PROCESSOR | processor
    hub.put(hub_cache, "a/b", {"x": np.ones(1)}, config=hub.TRANSFORMERS, preprocessor_config=given)
    found = download(hub_name("hf:a/b")).preprocessing
    assert found.model_dump(include=set(expected)) == expected


def test_timm_s_network_may_be_wrapped_by_transformers(hub_cache):
    wrapped = {"model_type": "timm_wrapper", "model_args": {}, "id2label": {"1": "b", "0": "a"}}
    hub.put(hub_cache, "a/b", {"x": np.ones(1)}, config=hub.TIMM | wrapped)
    model = download(hub_name("hf:a/b"))
    assert (model.network, model.classes) == ("resnet18", ("a", "b"))
    assert model.preprocessing.interpolation == "bicubic"


def test_downtime_is_tried_again_and_a_gated_model_is_named(monkeypatch):
    def fail_with(error):
        monkeypatch.setattr("huggingface_hub.hf_hub_download", mock.Mock(side_effect=error))

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    fail_with(errors.LocalEntryNotFoundError("down"))
    with pytest.raises(HubUnreachableError) as raised:
        download(hub_name("hf:a/b"))
    assert not isinstance(raised.value, InputError)
    fail_with(errors.GatedRepoError("gated", response=mock.MagicMock()))
    with pytest.raises(InputError, match=r"gated.*HF_TOKEN"):
        download(hub_name("hf:a/b"))


def test_offline_it_says_how_to_give_a_file(hub_cache):
    with pytest.raises(InputError, match=r"models import model.safetensors .* train.start_from"):
        download(hub_name("hf:a/b"))


def test_names():
    assert hub_name("hf:timm/resnet18.a1_in1k@v1").stored_as == "hf--timm--resnet18.a1_in1k--v1"
    long = [hub_name(f"hf:{'a' * 96}/{last}").stored_as for last in "bc"]
    assert len(set(long)) == 2 and len(long[0]) == 100
    assert hub_name("pets@champion") is hub_name("hf://a/b/model.safetensors") is None
    with pytest.raises(InputError, match="should be hf:OWNER/MODEL"):
        hub_name("hf:resnet18")
