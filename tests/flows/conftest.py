import pytest

from tests.support import tiny_recipe, write_colours


@pytest.fixture
def recipe(tmp_path, prefect_server):
    write_colours(tmp_path / "images", side=8, train=15, val=12)
    places = f"data.source: {tmp_path}/images\nstore: {tmp_path}/store\n"
    (tmp_path / "recipe.yaml").write_text(tiny_recipe() + places)
    return str(tmp_path / "recipe.yaml")
