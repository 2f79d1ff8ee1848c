from thorflow.flows.precedence import stack_overrides
from thorflow.recipes.load import load_settings

DEPLOYED = {
    "epochs": 45,
    "seed": 7,
    "overrides": {"optimizer": {"momentum": 0.5, "rate": {"peak": 0.045}}, "train.batch_size": 32},
}


def settings_of(**run):
    return load_settings("demo", *stack_overrides(DEPLOYED | run, DEPLOYED))


def test_one_override_keeps_all_else_as_the_deployment_had_it():
    expected = settings_of().model_dump()
    assert (expected["train"]["batch_size"], expected["optimizer"]["rate"]["peak"]) == (32, 0.045)
    expected["optimizer"]["momentum"] = 0.6
    for overrides in ({"optimizer.momentum": 0.6}, {"optimizer": {"momentum": 0.6}}):
        assert settings_of(overrides=overrides).model_dump() == expected


def test_what_the_run_changes_wins_however_the_deployment_spelled_it():
    assert settings_of(overrides={"train.epochs": 2}).train.epochs == 2
    assert settings_of(batch_size=8).train.batch_size == 8
    assert settings_of(epochs=3, overrides={"train.epochs": 2}).train.epochs == 3
