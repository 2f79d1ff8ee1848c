"""A family of networks that Thorflow does not know, added by this file alone."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from mindspore import nn

import thorflow
from tests.plugins import install
from thorflow.models.family import Family
from thorflow.models.image_network import ImageNetwork


class PlainNet(ImageNetwork):
    def __init__(self, outputs, layers):
        super().__init__()

        def halving(inputs):
            return nn.SequentialCell(layers.conv(inputs, 16, 3, 2), layers.norm(16, True))

        self.entry = layers.entry()
        self.first = halving(3)
        self.body = nn.CellList([halving(16) for _ in range(4)])
        self.pool = layers.mean_pool()
        self.last = layers.dense(16, outputs)
        self.declare([self.entry, self.first], self.body, [16] * 4, [self.pool, self.last])


class PlainNets(Family):
    costs: ClassVar = {"plain5": 300}
    backbones = ("plain5",)
    head = "last"

    def build(self, model, outputs, layers):
        return PlainNet(outputs, layers)


FAMILY = PlainNets()


@pytest.mark.usefixtures("prefect_server", "mindspore_here")
def test_it_trains_freezes_warm_starts_detects_and_exports(tmp_path, monkeypatch):
    from tests.support import write_colours
    from tests.workloads.detection.sources import scenes, write_coco
    from thorflow.cli.main import main
    from thorflow.cluster.calls import keep_ranks
    from thorflow.flows.train import train
    from thorflow.registry.trained import stored_weights
    from thorflow.registry.versions import resolve_model

    def run(name, source, **overrides):
        shared = {"model.name": "plain5", "train.batch_size": 8, "optimizer.name": "sgd"}
        Path("recipe.yaml").write_text("seed: 1")
        result = train("recipe.yaml", source, name=name, device="CPU", overrides=shared | overrides)
        return result, stored_weights(resolve_model(f"{name}@latest", "thorflow-store").ref)

    install(tmp_path, monkeypatch, "thorflow.families", "tests.models.test_own_family:FAMILY")
    monkeypatch.chdir(tmp_path)
    write_colours(tmp_path / "colours", train=96, val=48)
    small = {"data.preprocessing.size": 32, "train.epochs": 6}
    result, first = run("net", "colours", **small)
    assert result.metrics["top1"] > 0.9

    warm = {"train.start_from": "net@1", "train.frozen_stages": 2, "train.epochs": 1}
    _, second = run("net", "colours", **small | warm)
    kept = {name for name in first if np.array_equal(first[name], second[name])}
    assert kept == {name for name in first if name.startswith(("first.", "body.0.", "body.1."))}

    write_coco(tmp_path / "scenes", scenes(8, 3))
    detector = {"workload": "detection", "model.detector": {"channels": 16, "hidden": 16}}
    _, third = run("boxes", "scenes", **{"data.preprocessing.size": 64} | warm | detector)
    np.testing.assert_array_equal(third["first.0.weight"], first["first.0.weight"])
    assert "last.weight" not in third

    with keep_ranks():  # An export compares its outputs with MindSpore's.
        for name in ("net", "boxes"):
            assert main(["models", "export", f"{name}@latest", f"{name}.onnx"]) == 0
    answers = thorflow.load("net@1", device="CPU").predict("colours/val")
    assert np.mean([each["label"] == Path(each["image"]).parent.name for each in answers]) > 0.9
