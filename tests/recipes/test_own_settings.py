import pytest

from thorflow.errors import InputError
from thorflow.recipes.load import load_settings, with_values
from thorflow.recipes.shipped import shipped_recipes
from thorflow.settings.stored import to_settings, to_values, values_by_key
from thorflow.workloads.catalog import workload_of


@pytest.mark.parametrize(
    ("recipe", "key", "value"),
    [
        ("wide-deep", "train.balanced_loss", "logits"),
        ("wide-deep", "data.augmentation.flip", True),
        ("wide-deep", "train.micro_batch", 4),
        ("faster-rcnn", "data.table.label", "price"),
        ("faster-rcnn", "data.preprocessing.fit", "squash"),
        ("finetune", "model.detector.regions", 32),
        ("finetune", "model.wide_deep.width", 4),
    ],
)
def test_a_setting_of_another_workload_is_refused(recipe, key, value):
    with pytest.raises(InputError, match=f"workload does not take {key}"):
        load_settings(recipe, {key: value})


@pytest.mark.parametrize("recipe", shipped_recipes())
def test_all_that_a_workload_owns_are_settings(recipe):
    for owned in workload_of(load_settings(recipe)).own_settings:
        assert any(f"{key}.".startswith(f"{owned}.") for key in values_by_key({}))


def test_a_stored_run_keeps_a_setting_that_has_no_effect():
    values = to_values(load_settings("wide-deep"))
    values["train"]["balanced_loss"] = "logits"
    resumed = with_values(to_settings(values, "The run"), {"cluster.ranks": 2})
    assert resumed.train.balanced_loss == "logits"
