"""torchvision's Faster R-CNN on a Pascal VOC set. It imports nothing of Thorflow."""

import json
import sys
import time
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import timm
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.resnet import resnet18
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign
from torchvision.transforms.functional import to_tensor

BATCH, PEAK, WARMUP = 4, 0.02, 0.15


class Job(NamedTuple):
    classes: list[str]
    epochs: int
    seed: int
    sides: tuple[int, int]
    anchors: list[int]


def read(root: Path, split: str, job: Job) -> list[tuple[Path, torch.Tensor, torch.Tensor]]:
    examples = []
    for name in (root / f"ImageSets/Main/{split}.txt").read_text().split():
        objects = list(ElementTree.parse(root / f"Annotations/{name}.xml").iter("object"))
        corners = [
            [float(o.findtext(f"bndbox/{k}")) for k in ("xmin", "ymin", "xmax", "ymax")]
            for o in objects
        ]
        boxes = torch.tensor(corners).reshape(-1, 4)
        labels = torch.tensor([job.classes.index(o.findtext("name")) + 1 for o in objects]).long()
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
        examples.append((root / f"JPEGImages/{name}.jpg", boxes[has_area], labels[has_area]))
    return examples


def detector(job: Job) -> FasterRCNN:
    body = resnet18(norm_layer=FrozenBatchNorm2d)
    body.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    for part in (body.conv1, body.layer1):
        part.requires_grad_(False)
    levels = {"layer2": "0", "layer3": "1", "layer4": "2"}
    network = FasterRCNN(
        BackboneWithFPN(body, levels, [128, 256, 512], 256),
        len(job.classes) + 1,
        min_size=min(job.sides),
        max_size=max(job.sides),
        rpn_anchor_generator=AnchorGenerator([(size,) for size in job.anchors], [(0.5, 1, 2)] * 4),
        box_roi_pool=MultiScaleRoIAlign(list(levels.values()), 7, 2),
        rpn_pre_nms_top_n_train=600,
        rpn_pre_nms_top_n_test=600,
        rpn_post_nms_top_n_train=300,
        rpn_post_nms_top_n_test=300,
        box_batch_size_per_image=64,
    )
    return network.to(memory_format=torch.channels_last)


def train(network: FasterRCNN, examples: list, epochs: int) -> int:
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.SGD(weights, PEAK, momentum=0.9, weight_decay=1e-4, fused=True)
    order = torch.cat([torch.randperm(len(examples)) for _ in range(epochs)]).split(BATCH)
    for step, indices in enumerate(order, 1):
        share = step / (len(order) + 1)
        optimizer.param_groups[0]["lr"] = PEAK * min(share / WARMUP, (1 - share) / (1 - WARMUP))
        images, targets = [], []
        for file, boxes, labels in (examples[index] for index in indices):
            image = to_tensor(Image.open(file))
            if torch.rand(()) < 0.5:
                image, boxes = image.flip(2), boxes[:, [2, 1, 0, 3]]
                boxes[:, ::2] = image.shape[2] - boxes[:, ::2]
            images.append(image)
            targets.append({"boxes": boxes, "labels": labels})
        optimizer.zero_grad()
        sum(network(images, targets).values()).backward()
        torch.nn.utils.clip_grad_norm_(weights, 5)
        optimizer.step()
    return len(order)


def entries(image: int, boxes: torch.Tensor, labels: torch.Tensor) -> list[dict]:
    return [
        {
            "image_id": image,
            "category_id": label,
            "bbox": [x, y, x2 - x, y2 - y],
            "area": 1,
            "iscrowd": 0,
        }
        for (x, y, x2, y2), label in zip(boxes.tolist(), labels.tolist(), strict=True)
    ]


@torch.no_grad()
def score(network: FasterRCNN, examples: list, classes: int) -> list[float]:
    truths, found = [], []
    for image, (file, boxes, labels) in enumerate(examples):
        (result,) = network.eval()([to_tensor(Image.open(file))])
        truths += entries(image, boxes, labels)
        own = zip(
            entries(image, result["boxes"], result["labels"]),
            result["scores"].tolist(),
            strict=True,
        )
        found += [entry | {"score": value} for entry, value in own]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(examples))],
        "categories": [{"id": label + 1} for label in range(classes)],
        "annotations": [entry | {"id": index} for index, entry in enumerate(truths, 1)],
    }
    coco.createIndex()
    evaluation = COCOeval(coco, coco.loadRes(found), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[:2].round(4).tolist()


if __name__ == "__main__":
    source, job = Path(sys.argv[1]), Job(**json.loads(sys.argv[2]))
    torch.manual_seed(job.seed)
    model, training = detector(job), read(source, "trainval", job)
    began = time.perf_counter()
    steps = train(model, training, job.epochs)
    seconds = round(time.perf_counter() - began, 1)
    ap, ap50 = score(model, read(source, "test", job), len(job.classes))
    print(json.dumps({"steps": steps, "map": ap, "map50": ap50, "seconds": seconds}))
