"""Fine-tunes timm's ResNet-18 for a given time. It runs in an interpreter that has timm.

Usage: python timm_side.py FOLDER OPTIONS_AS_JSON. It prints the scores as JSON.
"""

import json
import math
import sys
import time

import timm
import torch
from torchvision import datasets, transforms

DEFAULTS = {
    "optimizer": "adamw",
    "rate": 6e-3,
    "head_factor": 1,
    "weight_decay": 0.2,
    "batch_size": 32,
    "size": 128,
    "frozen_stages": 2,
    "least_area": 1,
    "label_smoothing": 0.2,
    "adjust_logits": True,
    "seed": 1,
}
WARMUP_SHARE = 0.1


def main(folder: str, options: dict) -> dict:
    torch.manual_seed(options["seed"])
    size = options["size"]
    to_input = [
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
    crop = transforms.RandomResizedCrop(size, (options["least_area"], 1))
    augment = transforms.Compose([crop, transforms.RandomHorizontalFlip(), *to_input])
    train = datasets.ImageFolder(f"{folder}/train", augment)
    whole = transforms.Compose([transforms.Resize((size, size)), *to_input])
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(train.classes))
    model = model.to(memory_format=torch.channels_last)
    steps = fit(model, train, options)
    return {"steps": steps, **score(model, datasets.ImageFolder(f"{folder}/val", whole))}


def fit(model: torch.nn.Module, train: datasets.ImageFolder, options: dict) -> int:
    model.train()
    stages = [model.layer1, model.layer2, model.layer3][: options["frozen_stages"]]
    for part in [model.conv1, model.bn1, *stages] if stages else []:
        part.requires_grad_(False).eval()
    body = [p for name, p in model.named_parameters() if p.requires_grad and "fc." not in name]
    groups = [
        {"params": body, "factor": 1},
        {"params": list(model.fc.parameters()), "factor": options["head_factor"]},
    ]
    shared = {"weight_decay": options["weight_decay"], "fused": True}
    if options["optimizer"] == "adamw":
        optimizer = torch.optim.AdamW(groups, **shared)
    else:
        optimizer = torch.optim.SGD(groups, momentum=0.9, nesterov=True, **shared)
    shares = torch.bincount(torch.tensor(train.targets)) / len(train)
    offsets = shares.log() * options["adjust_logits"]
    loader = torch.utils.data.DataLoader(train, options["batch_size"], True, drop_last=True)
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    steps, start = 0, time.perf_counter()
    while True:
        for images, labels in loader:
            # The schedule goes by the clock, so that it ends when the time is up.
            if (done := (time.perf_counter() - start) / options["seconds"]) >= 1:
                return steps
            falling = (1 + math.cos(math.pi * (done - WARMUP_SHARE) / (1 - WARMUP_SHARE))) / 2
            share = done / WARMUP_SHARE if done < WARMUP_SHARE else falling
            for group in optimizer.param_groups:
                group["lr"] = options["rate"] * group["factor"] * share
            with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16):
                logits = model(images.contiguous(memory_format=torch.channels_last))
            # As in Thorflow, smoothing goes by the classes' shares, or it would swamp a rare one.
            truth = torch.nn.functional.one_hot(labels, len(shares)).float()
            targets = truth.lerp(shares, options["label_smoothing"])
            loss = torch.nn.functional.cross_entropy(logits.float() + offsets, targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            steps += 1


@torch.inference_mode()
def score(model: torch.nn.Module, val: datasets.ImageFolder) -> dict:
    model.eval()
    batches = torch.utils.data.DataLoader(val, 64)
    answers = torch.cat([model(images).argmax(1) for images, _ in batches])
    truth = torch.tensor(val.targets)
    right = (answers == truth).float()
    recalls = torch.bincount(truth, right) / torch.bincount(truth)
    return {"top1": right.mean().item(), "macro_recall": recalls.mean().item()}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], DEFAULTS | json.loads(sys.argv[2]))))
