"""Each user of the cache, where it can't be written."""

import errno

import pytest

from tests.support import needs_compiler
from thorflow.cluster.plan import GRAPHS_VARIABLE
from thorflow.data.cache import ShardCache
from thorflow.doctor.setup import check_cache
from thorflow.errors import InputError
from thorflow.layers.kernels import build
from thorflow.settings import CacheSettings
from thorflow.storage.document import sha256
from thorflow.training.graphs import reused_graphs


@pytest.fixture
def blocked(tmp_path, monkeypatch):
    """A file is in the way, because permissions would not stop root."""
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    return tmp_path / "file/thorflow"


@needs_compiler
def test_the_kernels_do_not_blame_the_compiler(blocked, caplog):
    assert build.library.__wrapped__() is None
    (line,) = caplog.messages
    assert f"The cache {blocked}/kernels can't be written" in line
    assert "XDG_CACHE_HOME" in line and "C++" not in line


def test_shards_are_refused_with_a_remedy(blocked):
    with pytest.raises(InputError, match=r"shards can't be written.*XDG_CACHE_HOME"):
        ShardCache(CacheSettings())


def test_a_failed_download_is_not_blamed_on_the_cache():
    def download(checksum):
        raise PermissionError(errno.EACCES, "The store refuses.")

    with pytest.raises(PermissionError, match="The store refuses"):
        ShardCache(CacheSettings()).get(sha256(b"absent"), download)


def test_graphs_warn_once(blocked, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv(GRAPHS_VARIABLE, str(tmp_path / "graphs"))
    with reused_graphs(["job"]) as keep:
        (tmp_path / "graphs/rank_0/graph_cache/graph").touch()
        keep()
        keep()
    (line,) = caplog.messages
    assert f"The cache {blocked}/graphs can't be written" in line and "XDG_CACHE_HOME" in line


def test_the_doctor_warns(blocked):
    (finding,) = check_cache()
    assert finding.outcome == "warning" and str(blocked) in finding.detail
    assert "XDG_CACHE_HOME" in finding.remedy
