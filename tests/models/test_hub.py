import numpy as np
import pytest

from tests import hub
from thorflow.cli.main import main
from thorflow.errors import InputError
from thorflow.models.hub import download
from thorflow.registry.trained import stored_weights
from thorflow.registry.versions import resolve_model
from thorflow.settings.hub import hub_name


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
        ({"model_type": "vit"}, "its model_type is 'vit'"),
        (hub.TRANSFORMERS | {"downsample_in_bottleneck": True}, "downsample_in_bottleneck is True"),
        (hub.TRANSFORMERS | {"depths": [1, 1]}, r"stages of \(1, 1\)"),
    ],
)
def test_another_network_is_refused(hub_cache, config, cause):
    hub.put(hub_cache, "a/b", config=config)
    with pytest.raises(InputError, match=cause):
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
