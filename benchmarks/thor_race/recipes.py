"""The ImageNet recipes on half of CIFAR-10, with their epochs, batch and refreshes in an epoch."""

from benchmarks.trial import Json

IMAGES_OF_EACH_CLASS = 2500
BATCH = 256
STEPS_PER_EPOCH = 10 * IMAGES_OF_EACH_CLASS // BATCH
STEPS_BETWEEN_SCORES = 2 * STEPS_PER_EPOCH

_ON_CIFAR = {
    "train": {"batch_size": BATCH, "precision": "auto", "loss_scale": {"initial": 1}},
    "model.outputs": 10,
    "data.preprocessing.size": 32,
    "optimizer.thor.interval": STEPS_PER_EPOCH // 6,
    "cluster": {"device": "CPU", "ranks": 1},
    "checkpoint.every_steps": STEPS_BETWEEN_SCORES,
}
_MOMENTUM = {
    "train.epochs": 90,
    "optimizer.name": "sgd",
    "optimizer.weight_decay": 1e-4,
    "optimizer.rate.peak": 0.1,
    "optimizer.rate.shape": "cosine",
    "optimizer.rate.power": 1,
    "optimizer.rate.zero_at_epoch": 90,
    "optimizer.rate.halve_at_epochs": [],
}
# The damping was chosen by the training loss of the first 145 steps. The warm-up is untuned.
_STEADIED = {"optimizer.thor.damping.initial": 0.21, "optimizer.rate.warmup_share": 0.05}

RACERS: dict[str, tuple[str, Json]] = {
    "Momentum": ("imagenet-thor", _ON_CIFAR | _MOMENTUM),
    "THOR": ("imagenet-thor", _ON_CIFAR),
    "THOR, steadied": ("imagenet-thor", _ON_CIFAR | _STEADIED),
    "THOR with Muon": ("imagenet-fast", _ON_CIFAR | {"data.augmentation.earlier_sizes": []}),
}
