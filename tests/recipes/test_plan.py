import pytest

from tests.support import write_colours
from thorflow.cluster.plan import ClusterPlan
from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.errors import InputError
from thorflow.recipes import automatic
from thorflow.recipes.keys import by_key
from thorflow.recipes.load import load_settings
from thorflow.recipes.plan import plan_training
from thorflow.workloads.classification.planner import ImagePlanner

ONE_CPU = ClusterPlan(device="CPU", ranks=1)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    write_colours(folder / "photos", side=120, train=50, val=2)
    for file in sorted(folder.glob("photos/train/red/*"))[4:]:
        file.unlink()
    return str(folder), prepare(str(folder / "photos"), str(folder)).fingerprint


def test_a_value_takes_the_place_of_auto_and_the_rest_stays_so():
    settings = load_settings("finetune", {"train.epochs": 7, "optimizer.thor.interval": "Auto"})
    values = by_key(settings)
    assert (values["train.epochs"], values["train.batch_size"]) == (7, "auto")
    assert load_settings(None, values) == settings
    assert "optimizer.thor.interval" in settings.automatic


def test_the_hub_gives_what_a_recipe_does_not_name():
    overrides = {"train.start_from": "hf:a/b", "data.preprocessing.std": [1, 1, 1]}
    from_the_hub = {"model.name", "data.preprocessing.mean", "data.preprocessing.interpolation"}
    assert load_settings(None, overrides).automatic == from_the_hub


def test_a_plan_that_cannot_work_is_warned_of(photos):
    store, fingerprint = photos
    settings = load_settings(
        "cifar10-thor", {"store": store, "train.batch_size": 100, "optimizer.name": "thor"}
    )
    plan = plan_training(settings, fingerprint, ONE_CPU)
    assert "resnet20 at 32 px, from new weights, with THOR" in plan.description
    assert "2 steps of 100 images" in plan.description
    causes = ["only 2 step", "interval is 15", "120 px are shrunk to 32", "too few", "from 4 to 50"]
    assert len(plan.warnings) == len(causes)
    assert all(cause in warning for cause, warning in zip(causes, plan.warnings, strict=True))


def test_finetune_s_plan_has_no_warning(photos):
    store, fingerprint = photos
    given_network = {"store": store, "model.name": "resnet18", "data.preprocessing.size": 224}
    given_network["train.start_from"] = "hf:timm/resnet18.a1_in1k"
    settings = automatic.settle_for_data(load_settings("finetune", given_network), fingerprint)
    plan = plan_training(settings, fingerprint, ONE_CPU)
    assert plan.warnings == [] and plan.seconds > 0


def test_auto_needs_weights_to_take_the_network_from(tmp_path):
    nothing = {"train.start_from": "champion", "train.pretrained": None}
    settings = load_settings("finetune", {"store": str(tmp_path)}, nothing)
    with pytest.raises(InputError, match=r"model.name is auto, but there are no weights"):
        automatic.settle_network(settings)


@pytest.mark.parametrize(
    ("side", "network", "size"),
    [(32, "resnet18", 128), (120, "resnet18", 224), (400, "resnet18", 288), (400, "a.b:c", 224)],
)
def test_the_size_follows_the_images(tmp_path, side, network, size):
    write_colours(tmp_path / "photos", side=side, train=2, val=1)
    fingerprint = prepare(str(tmp_path / "photos"), str(tmp_path)).fingerprint
    dataset = PreparedDataset(str(tmp_path), fingerprint)
    settings = load_settings(None, {"model.name": network})
    assert ImagePlanner().input_size(settings, dataset, 224) == size
