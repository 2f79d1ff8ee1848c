"""Compiles, inside a rank, the graphs that an accelerator would run."""

from functools import partial

import mindspore as ms
import numpy as np
from mindspore import Tensor

from tests.models.small_families import shrink
from thorflow.data.dataset import PreparedDataset
from thorflow.data.order import SampleOrder
from thorflow.layers.choice import choose_layers
from thorflow.layers.standard import Layers
from thorflow.models.families.resnet import network as resnet
from thorflow.models.family import build_network
from thorflow.models.faster_rcnn.design import STRIDES, DetectorShape
from thorflow.models.faster_rcnn.network import FasterRcnn
from thorflow.optim import newton_schulz
from thorflow.optim.schedules import RunLength
from thorflow.settings import Settings
from thorflow.training.feeding import as_tensors
from thorflow.workloads.classification import networks
from thorflow.workloads.classification.balance import emphasis
from thorflow.workloads.classification.training import build_step
from thorflow.workloads.detection import training as detection
from thorflow.workloads.tabular.training import Rows

IMAGES, LABELS = np.ones((2, 32, 32, 3), np.uint8), np.arange(2, dtype=np.int32)


def compile_steps(job):
    # Each network's kinds of layer, with fewer of each.
    for name, design in resnet.DESIGNS.items():
        resnet.DESIGNS[name] = resnet.Architecture(
            resnet.BasicBlock, (1, 1, 1), design.for_small_images
        )
    shrink()
    # The CPU would refuse bfloat16 before MindSpore has inferred a type.
    networks.choose_layers = lambda _, precision, norm: Layers(getattr(ms, precision), norm)
    for content in job["settings"]:
        settings = Settings.model_validate(content)
        weighing = emphasis(settings, ("a", "b"), LABELS)
        step = build_step(settings, 2, RunLength(10, 10), emphasis=weighing)
        try:
            step(Tensor(IMAGES), Tensor(LABELS))  # A refresh has all of a plain step's operators.
        except (TypeError, RuntimeError) as error:
            lacks_cpu_kernel = "Select CPU operator" in str(error)
            if not (lacks_cpu_kernel and settings.train.precision == "bfloat16"):
                raise


def compile_the_rest(job):
    compile_steps(job)
    model = Settings.model_validate(job["settings"][0]).model
    network = build_network(model, 3, choose_layers("standard", "float32"))
    ms.jit(network.set_train(False))(Tensor(IMAGES, ms.float32))
    blocks, rows = Tensor(np.ones((2, 4, 4), np.float32)), Tensor(np.ones((2, 4), np.float32))
    ms.jit(newton_schulz.scaled)(blocks, rows)
    ms.jit(newton_schulz.step)(blocks, blocks, 1.5)
    ms.jit(newton_schulz.finished)(blocks, blocks, blocks, rows)


def compile_detector(job):
    resnet.DESIGNS["resnet18"] = resnet.Architecture(resnet.BasicBlock, (1, 1, 1, 1))
    settings = Settings.model_validate(job["settings"])
    sizes = {"height": 32, "width": 32, "anchor_sizes": STRIDES, "anchor_ratios": (1,)}
    design = DetectorShape(**settings.model.detector.model_dump() | sizes)
    floats, integers = partial(np.ones, dtype=np.float32), partial(np.ones, dtype=np.int32)
    anchors = integers((1, 8)), integers((1, 8)), floats((1, 8, 4))
    truths = np.float32([[[0, 0, 9, 9]]]), integers((1, 1)), floats((1, design.kept() + 1))
    step = detection.build_step(settings, design, 2, RunLength(10, 10), 0.01)
    step(*map(Tensor, (floats((1, 32, 32, 3)), *anchors, *truths)))
    ms.jit(FasterRcnn("resnet18", design, 2, Layers()).set_train(False))(
        Tensor(floats((1, 32, 32, 3)))
    )


def compile_table(job):
    settings = Settings.model_validate(job["settings"])
    rows = Rows(settings, PreparedDataset(settings.store, job["fingerprint"]))
    order = SampleOrder(rows.samples, settings.train.batch_size, seed=1)
    (batch,) = as_tensors(rows.batches(order, range(1)))
    rows.build(RunLength(10, 10))(*batch)
