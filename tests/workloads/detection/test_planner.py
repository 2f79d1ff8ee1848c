"""The limits on an image's detections follow from the data."""

import numpy as np
import pytest

from tests.workloads.detection.sources import crowded_scenes, write_coco
from thorflow.cluster.plan import ClusterPlan
from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.data.targets.boxes import BoxTarget
from thorflow.errors import InputError
from thorflow.models.faster_rcnn.host import detections
from thorflow.recipes.automatic import settle_for_data
from thorflow.recipes.load import load_settings
from thorflow.workloads.detection.dataset import ByImage, samples_of
from thorflow.workloads.detection.planner import DetectorPlanner, design_for
from thorflow.workloads.detection.scoring import Scoring, metrics_of


def planned(folder, train, val, **detector):
    """For a recipe that says nothing of the limits but what `detector` has."""
    write_coco(folder / "scenes", crowded_scenes(train, val))
    fingerprint = prepare(str(folder / "scenes"), str(folder / "store"), BoxTarget).fingerprint
    recipe = {"workload": "detection", "store": str(folder / "store"), "cluster.device": "CPU"}
    given = {f"model.detector.{key}": value for key, value in detector.items()}
    settings = settle_for_data(load_settings(None, recipe, given), fingerprint)
    return settings, PreparedDataset(settings.store, fingerprint)


def warnings_of_limits(settings, dataset):
    return [each for each in DetectorPlanner().check(settings, dataset) if "An image has" in each]


@pytest.mark.parametrize(
    ("train", "val", "limits"),
    [([2, 80], [5], (100, 300)), ([2, 101], [5], (200, 600)), ([2, 9], [330], (500, 1500))],
)
def test_there_is_room_for_the_fullest_image(tmp_path, train, val, limits):
    settings, dataset = planned(tmp_path, train, val)
    design = design_for(settings, dataset)
    assert (design.most_detections, design.kept()) == limits
    assert not settings.automatic
    assert warnings_of_limits(settings, dataset) == []


@pytest.mark.parametrize(("most", "map50"), [("auto", 1), (100, 0.4)])
def test_a_perfect_detector_finds_every_box_unless_the_user_limits_it(tmp_path, most, map50):
    settings, dataset = planned(tmp_path, [2, 250], [250], most_detections=most)
    samples = samples_of(dataset, "val")
    labels, rows = ByImage(samples.objects)[0]
    regions = np.hstack([rows[:, :4], np.eye(2)[labels]])
    regions = np.random.default_rng(0).permutation(regions)
    found = detections(regions, design_for(settings, dataset))[None]
    scores = metrics_of(Scoring(samples, found, samples.classes).precisions())
    assert scores["map50"] == pytest.approx(map50, abs=0.01)
    assert len(warnings_of_limits(settings, dataset)) == (most == 100)


def test_ascend_gets_no_more_candidates_than_its_operator_takes(tmp_path):
    settings, dataset = planned(tmp_path, [2, 330], [5])
    choices = DetectorPlanner().own_choices(
        settings, dataset, ClusterPlan(device="Ascend", ranks=1)
    )
    assert choices["model.detector.proposals"] == 716


def test_more_proposals_than_ascend_takes_are_refused(tmp_path, monkeypatch):
    settings, dataset = planned(tmp_path, [2, 3], [5], proposals=717)
    DetectorPlanner().check(settings, dataset)
    monkeypatch.setattr("thorflow.workloads.detection.planner.choose_device", lambda _: "Ascend")
    with pytest.raises(InputError, match="at most 716"):
        DetectorPlanner().check(settings, dataset)
