"""ResNet-50 on CIFAR-10 at 32 px: the settings of each optimizer in the race for fewer steps."""

from typing import Any

Overrides = dict[str, Any]

SGD_EPOCHS = 1
SGD_RATES = (0.03, 0.1, 0.3, 0.9)
PRESET_EPOCHS = (0.4,)
NETWORK = {"model.name": "resnet50", "model.zero_init_residual": True}
_PUBLISHED_EPOCHS = 45


def sgd(rate: float) -> Overrides:
    return NETWORK | {"train.epochs": SGD_EPOCHS, "optimizer.rate.peak": rate}


def preset(epochs: float) -> Overrides:
    """`cifar10-thor`, with no tuning for this network."""
    return NETWORK | {"train.epochs": epochs}


def published_thor() -> Overrides:
    """The optimizer and first weights of `imagenet-thor`, with its 45 epochs shrunk to SGD's."""
    epoch = SGD_EPOCHS / _PUBLISHED_EPOCHS
    return NETWORK | {
        "train.epochs": SGD_EPOCHS,
        "model": {"initialization": "kaiming", "batch_norm_epsilon": 1e-4, "head_bias": False},
        "optimizer.name": "thor",
        "optimizer.nesterov": False,
        "optimizer.rate": {
            "peak": 0.045,
            "warmup_share": 0,
            "power": 6,
            "zero_at_epoch": 70 * epoch,
            "halve_at_epochs": [39 * epoch, 40 * epoch],
        },
        "optimizer.thor": {
            "damping": {"initial": 0.03, "decay": 0.87, "decay_epochs": 10 * epoch},
            "block_size": 128,
            "interval": 65,  # six times an epoch
            "invert_above": 0,
            "average": "inverses",
        },
    }


def controls() -> dict[str, Overrides]:
    """The published THOR with one thing or a few changed, to show what holds it back here."""
    published = published_thor()
    thor = published["optimizer.thor"]
    damped = thor | {"damping": thor["damping"] | {"initial": 3}}
    eased = thor | {"damping": {"initial": 0.3}, "interval": 10}
    warm_up = {"peak": 0.045, "warmup_share": 0.15}
    return {
        "momentum": published | {"optimizer.name": "sgd"},
        "damped": published | {"optimizer.thor": damped},
        "eased": published | {"optimizer.rate": warm_up, "optimizer.thor": eased},
    }
