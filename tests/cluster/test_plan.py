import pytest

from thorflow.cluster import devices, plan
from thorflow.cluster.plan import ClusterPlan, plan_cluster, rank_environment
from thorflow.errors import InputError
from thorflow.settings import ClusterSettings


@pytest.fixture(autouse=True)
def device_files(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return tmp_path


def test_without_accelerators_one_cpu_rank_runs():
    assert plan_cluster(ClusterSettings(), 128) == ClusterPlan(device="CPU", ranks=1)


def test_ascend_comes_first_with_as_many_ranks_as_divide_the_batch(device_files, monkeypatch):
    for name in ["davinci_manager", "nvidia0", *(f"davinci{number}" for number in range(8))]:
        (device_files / name).touch()
    assert plan_cluster(ClusterSettings(), 256) == ClusterPlan(device="Ascend", ranks=8)
    assert plan_cluster(ClusterSettings(), 30).ranks == 6
    assert plan_cluster(ClusterSettings(device="CPU"), 256).device == "CPU"
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "2,3")
    assert plan_cluster(ClusterSettings(), 256).ranks == 2


@pytest.mark.parametrize(
    ("absent", "device"),
    [("none", "GPU"), ("libnvrtc.so.11.1", "GPU"), ("libnvrtc", "CPU"), ("libcusolver", "CPU")],
)
def test_a_gpu_counts_only_with_its_libraries(device_files, monkeypatch, absent, device):
    (device_files / "nvidia0").touch()
    monkeypatch.setattr(devices, "_loads", lambda name: not name.startswith(absent))
    assert plan_cluster(ClusterSettings()).device == device
    if device == "CPU":
        with pytest.raises(InputError, match=f"it lacks {absent}"):
            plan_cluster(ClusterSettings(device="GPU"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "Ascend"}, "no Ascend device"),
        ({"device": "GPU"}, "no GPU device"),
        ({"ranks": 3}, r"cluster.ranks \(3\) must divide train.batch_size \(4096\)"),
        ({"ranks": 4096}, "this machine can run"),
    ],
)
def test_an_impossible_cluster_is_bad_input(settings, message):
    with pytest.raises(InputError, match=message):
        plan_cluster(ClusterSettings(**settings), 4096)


@pytest.mark.parametrize(("ranks", "threads"), [(1, "6"), (4, "1"), (8, "1")])
def test_cpu_ranks_share_the_cores(monkeypatch, ranks, threads):
    monkeypatch.setattr(plan, "usable_cores", lambda: 6)
    assert rank_environment(ClusterPlan(device="CPU", ranks=ranks))["OMP_NUM_THREADS"] == threads


def test_device_id_counts_among_the_visible_devices(device_files, monkeypatch):
    for number in range(8):
        (device_files / f"davinci{number}").touch()
    monkeypatch.setenv("DEVICE_ID", "5")
    assert devices.chosen_device_id("Ascend") == 5
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "4,5")
    with pytest.raises(InputError, match=r"DEVICE_ID is 5.*0 to 1"):
        plan_cluster(ClusterSettings(ranks=1))


def test_few_ranks_hear_sooner_that_all_have_joined(monkeypatch):
    def interval(ranks):
        return rank_environment(ClusterPlan(device="CPU", ranks=ranks)).get(name)

    name = "MS_RETRY_INTERVAL_LOWER"
    assert (interval(2), interval(64)) == ("1", None)
    monkeypatch.setenv("MS_RETRY_INTERVAL_UPPER", "9")
    assert interval(2) is None
