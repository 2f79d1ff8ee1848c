import os
import tempfile
import uuid

import fsspec
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Keep the tests away from the user's Prefect, which reads its settings at import."""
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    home = tempfile.TemporaryDirectory(prefix="thorflow-tests-")
    config.add_cleanup(home.cleanup)
    os.environ |= {
        "PREFECT_HOME": home.name,
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
        yield endpoint
    server.stop()


@pytest.fixture(params=["disk", "s3"])
def any_url(request, tmp_path, monkeypatch):
    """An empty folder on disk and on an S3 server, whose name would be a pattern to a shell."""
    if request.param == "disk":
        return f"{tmp_path}/a [b] *"
    request.getfixturevalue("s3_endpoint")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    bucket = uuid.uuid4().hex
    fsspec.filesystem("s3").mkdir(bucket)
    return f"s3://{bucket}/a [b] *"


@pytest.fixture(scope="session")
def prefect_server():
    from prefect.settings import get_current_settings

    from thorflow.cli.server import prefect_api

    with prefect_api(verbose=True) as wait:
        wait()
        yield get_current_settings().api.url


@pytest.fixture(scope="session")
def mindspore_here():
    """MindSpore in the tests' own process, set up as in a rank."""
    from thorflow.training.runtime import divide_cpu_threads, prefer_fast_cpu_paths

    prefer_fast_cpu_paths()
    divide_cpu_threads(1, standard_operators=False)
