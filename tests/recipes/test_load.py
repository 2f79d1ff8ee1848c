import contextlib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from thorflow.errors import InputError
from thorflow.recipes.keys import KEYS
from thorflow.recipes.load import load_settings
from thorflow.recipes.shipped import shipped_recipes


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, *overrides):
        (tmp_path / "my.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings("my.yaml", *overrides)

    return load


def test_the_shipped_recipes_load_and_survive_being_written_out(load):
    assert {"demo", "cifar10-thor", "cifar10-sgd", "imagenet-thor"} <= set(shipped_recipes())
    for recipe in shipped_recipes():
        settings = load_settings(recipe)
        assert load(yaml.safe_dump(settings.model_dump())).model_dump() == settings.model_dump()


@pytest.mark.parametrize(
    "override",
    [{"train.epochs": 2.5}, {"train.epochs": "2.5"}, {"train": {"epochs": 2.5}}],
)
def test_an_override_changes_only_the_key_it_names(load, override):
    recipe = "name: mine\ntrain: {epochs: %s, batch_size: 7}"
    assert load(recipe % 45, override) == load(recipe % 2.5)


def test_a_value_gets_its_setting_s_type(load):
    settings = load(
        "name: 007\nrun_id: 2026-01-02\nseed: 010\noptimizer.weight_decay: 1e-3\ncheckpoint:",
        {"cluster.gradient_fusion.split": "[107]", "data.augmentation.flip": "True"},
    )
    assert (settings.name, settings.run_id, settings.seed) == ("007", "2026-01-02", 10)
    assert settings.optimizer.weight_decay == 0.001
    assert settings.cluster.gradient_fusion.split == (107,)
    assert settings.data.augmentation.flip is True
    assert load("cluster.ranks: 2", {"cluster.ranks": "null"}).cluster.ranks is None
    assert load("seed: 1", {"run_id": 20260102}).run_id == "20260102"


def test_a_path_stays_as_typed_but_becomes_absolute(load, tmp_path):
    settings = load("seed: 1", {"data.source": "[a]: #b"})
    assert settings.data.source == f"{tmp_path}/[a]: #b"
    assert settings.store == f"{tmp_path}/thorflow-store"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(load, encoding):
    assert load("# é\r\nseed: 5\r\n".encode(encoding)).seed == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\ntrain:\n  epoch: 3", r"my.yaml, line 3: .* train.epoch\. Did you mean train.ep"),
        ("epochs: 3", r"line 1: .* Did you mean train.epochs"),
        ("seed: 1\ntrain:\n  epochs: -1", r"line 3: train.epochs is '-1', but .* greater than 0"),
        ("train: {epochs: .nan}", "train.epochs"),
        ("train: {batch_size: true}", "train.batch_size"),
        ("seed: 1\nseed: 2", r"line 2: seed is set twice, first at my.yaml, line 1"),
        ("train.epochs: 1\ntrain:\n  epochs: 2", "line 3: train.epochs is set twice"),
        ("train: 3", "train is a group of settings"),
        ("name: ../other", "name is '../other', but it must start with a letter"),
        ("data: {source: 'builtin:cats'}", "line 1: There is no data source builtin:cats"),
        ("seed: 1\n\tname: a", "line 2: not valid YAML"),
        ("name: !!python/name:os.getcwd", "tags"),
        ("- seed", "key: value"),
        ("", "key: value"),
        (b"name: \xe9", "not UTF-8"),
        pytest.param("seed: " + "[" * 50_000, "deeper than the limit of 8", id="deep"),
        pytest.param("#" * 70_000, "limit of 64 KiB", id="large"),
        ("optimizer.no_decay: &loop [*loop]", "takes a plain value"),
    ],
)
def test_a_mistake_is_named_with_its_place(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_secret_is_refused_without_repeating_it(load):
    with pytest.raises(InputError, match="line 1: store") as refusal:
        load("store: memory://key:hunter2@bucket")
    assert "hunter2" not in str(refusal.value)


def test_an_unknown_recipe_lists_the_shipped_ones():
    with pytest.raises(InputError, match=r"'dmeo' .*demo"):
        load_settings("dmeo")


@given(
    st.sampled_from(sorted(KEYS)),
    st.text("01.e-[]{},:*&! atrue", max_size=8) | st.none() | st.floats() | st.lists(st.integers()),
)
def test_any_override_is_taken_or_refused_but_never_crashes(key, value):
    with contextlib.suppress(InputError):
        assert load_settings("demo", {key: value}).store.startswith("/")
