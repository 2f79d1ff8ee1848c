import pytest

import thorflow
from tests.workloads.predicting.models import publish_small


@pytest.fixture
def pets(tmp_path, monkeypatch):
    """In the default store of an empty working directory."""
    monkeypatch.chdir(tmp_path)
    publish_small(tmp_path / "thorflow-store")
    return thorflow.load("pets@latest", device="CPU")
