import os
import random
import tempfile

import pytest
from hypothesis import settings
from platformdirs import user_cache_path

from tests.s3 import KEYS, new_bucket, s3_server

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", choices=["CPU", "Ascend", "GPU"], default="CPU")
    parser.addoption("--shuffle", type=int, metavar="SEED", help="Run in a random order.")
    parser.addoption("--store-operations", type=int, default=200, help="of the stateful test")


# These go first, so that no worker is left alone with a long file at the end.
SLOW = ("operations", "cluster", "workloads", "cli", "flows", "ascend", "training", "models")
LONG = {
    "ascend": "fast_recipe first_use lean_step operators",
    "cli": "convert doctor end_to_end main stopping",
    "cluster": "kubernetes launch out_of_memory ssh",
    "endpoint": "following",
    "flows": "deployments faults finetune gate_outcomes labels leaks mlflow nights one_score "
    "request",
    "layers": "kernels residual token_kernels",
    "models": "flow modern_families on_a_rank own_family resnet",
    "operations": "serve",
    "optim": "documented_script muon thor",
    "recipes": "defaults",
    "registry": "healing noise stateful versions",
    "released": "2c43c16 bc00c2d",
    "report": "dataset",
    "storage": "single_writer",
    "tasks": "credentials stage",
    "training": "jobs large_batch modern_resume ranks step strategies",
    "workloads": "installed_workload threshold training wide_deep",
}
"""By folder, the files that the quick tier leaves out: they are slow, or start Prefect."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def folder_of(item):
        return item.path.relative_to(config.rootpath).parts[1]

    for item in items:
        if item.path.stem.removeprefix("test_") in LONG.get(folder_of(item), "").split():
            item.add_marker(pytest.mark.long)
    if (seed := config.getoption("shuffle")) is not None:
        # A file's tests stay together, or its fixtures would be made many times.
        random.Random(seed).shuffle(items)
        files = list(dict.fromkeys(item.path for item in items))
        items.sort(key=lambda item: files.index(item.path))
    items.sort(key=lambda item: (*SLOW, folder_of(item)).index(folder_of(item)))
    if config.getoption("device") != "CPU":
        for item in items:
            if item.get_closest_marker("cpu_only"):
                item.add_marker(pytest.mark.skip(reason="It is about the CPU."))


def pytest_configure(config):
    """Keep the tests away from the user's cloud and Prefect, which reads its settings at import."""
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_"))]:
        del os.environ[name]
    config.addinivalue_line("markers", "cpu_only: skipped with another --device")
    config.addinivalue_line("markers", "long: not in the quick tier")
    os.environ["THORFLOW_TEST_DEVICE"] = config.getoption("device")
    if worker := getattr(config, "workerinput", None):
        # A rank's threads spin while they wait, so workers that shared cores would crawl.
        cores, index = sorted(os.sched_getaffinity(0)), int(worker["workerid"][2:])
        os.sched_setaffinity(0, cores[index :: worker["workercount"]] or cores)
    home = tempfile.TemporaryDirectory(prefix="thorflow-tests-")
    config.add_cleanup(home.cleanup)
    os.environ |= {
        "PREFECT_HOME": home.name,
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        **KEYS,
    }


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as port, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        yield port


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """A cache of the tests' own, but for the kernels, which take long to build."""
    kernels, own = user_cache_path("thorflow") / "kernels", tmp_path_factory.mktemp("cache")
    kernels.mkdir(parents=True, exist_ok=True)
    (own / "thorflow").mkdir()
    (own / "thorflow/kernels").symlink_to(kernels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(own))
        yield own


@pytest.fixture(params=["disk", "s3"])
def any_url(request, tmp_path):
    """An empty folder on disk and on an S3 server, whose name would be a pattern to a shell."""
    if request.param == "disk":
        return f"{tmp_path}/a [b] *"
    request.getfixturevalue("s3_port")
    return f"{new_bucket()}/a [b] *"


@pytest.fixture(scope="session")
def prefect_server():
    from prefect.settings import get_current_settings

    from thorflow.cli.server import prefect_api

    with prefect_api(verbose=True) as wait:
        wait()
        yield get_current_settings().api.url


@pytest.fixture(scope="session")
def mindspore_here(pytestconfig):
    """MindSpore in the tests' own process, set up as in a rank."""
    import mindspore

    from thorflow.training.runtime import divide_cpu_threads, prefer_fast_cpu_paths

    mindspore.set_device(device := pytestconfig.getoption("device"))
    if device == "CPU":
        prefer_fast_cpu_paths()
        divide_cpu_threads(1, standard_operators=False)


@pytest.fixture(scope="session", autouse=True)
def mindspore_first(request):
    """It can't be set up once any test has run an operator."""
    if any("mindspore_here" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("mindspore_here")
