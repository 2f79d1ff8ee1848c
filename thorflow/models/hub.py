"""Downloads a ResNet from the Hugging Face hub, as timm or Transformers describe it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError, model_validator

from thorflow.errors import InputError
from thorflow.settings import Preprocessing
from thorflow.settings.hub import HubName

Channels = tuple[float, float, float]

_USUAL = Preprocessing()
_NETWORKS: dict[tuple[str, tuple[int, ...]], str] = {
    ("basic", (2, 2, 2, 2)): "resnet18",
    ("basic", (3, 4, 6, 3)): "resnet34",
    ("bottleneck", (3, 4, 6, 3)): "resnet50",
    ("bottleneck", (3, 4, 23, 3)): "resnet101",
    ("bottleneck", (3, 8, 36, 3)): "resnet152",
}


@dataclass(frozen=True)
class HubModel:
    name: HubName
    """With the commit as its revision."""
    weights: Path
    network: str
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    """Empty if the hub does not name them."""


class _TimmInput(BaseModel):
    input_size: tuple[Literal[3], int, int]
    crop_pct: float = _USUAL.crop_share
    crop_mode: Literal["center", "squash"] = "center"
    mean: Channels
    std: Channels


class _TimmConfig(BaseModel):
    architecture: Literal["resnet18", "resnet34", "resnet50", "resnet101", "resnet152"]
    model_args: None = None
    label_names: list[str] = []
    pretrained_cfg: _TimmInput


class _TransformersConfig(BaseModel):
    """The last three would change what the network computes, but not its weights' shapes."""

    model_type: Literal["resnet"]
    layer_type: str
    depths: tuple[int, ...]
    id2label: dict[int, str] = {}
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: Literal[False] = False
    downsample_in_bottleneck: Literal[False] = False

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if (self.layer_type, self.depths) not in _NETWORKS:
            raise ValueError(f"it has {self.layer_type} blocks in stages of {self.depths}")
        return self


class _TransformersInput(BaseModel):
    size: int | dict[Literal["shortest_edge"], int]
    crop_pct: float = _USUAL.crop_share
    image_mean: Channels
    image_std: Channels


class _Kind(BaseModel):
    model_type: str | None = None


def download(asked: HubName) -> HubModel:
    config = _file(asked, "config.json")
    # The cache keeps a file in a folder that is named after its commit.
    name = asked._replace(revision=config.parent.name)
    try:
        is_timm = _Kind.model_validate_json(config.read_bytes()).model_type is None
        described = _by_timm(config) if is_timm else _by_transformers(config, name)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        detail = f"its {key} is {problem['input']!r:.60}" if key else problem["msg"]
        raise InputError(
            f"{asked} is not a ResNet-18, 34, 50, 101 or 152 as Thorflow has them: {detail}."
        ) from error
    network, preprocessing, labels = described
    weights = _file(name, "model.safetensors")
    return HubModel(name, weights, network, preprocessing, _distinct(labels))


def _by_timm(file: Path) -> tuple[str, Preprocessing, list[str]]:
    config = _TimmConfig.model_validate_json(file.read_bytes())
    given = config.pretrained_cfg
    preprocessing = Preprocessing(
        size=given.input_size[1],
        crop_share=given.crop_pct,
        fit="squash" if given.crop_mode == "squash" else "crop",
        mean=given.mean,
        std=given.std,
    )
    return config.architecture, preprocessing, config.label_names


def _by_transformers(file: Path, name: HubName) -> tuple[str, Preprocessing, list[str]]:
    config = _TransformersConfig.model_validate_json(file.read_bytes())
    processor = _file(name, "preprocessor_config.json")
    given = _TransformersInput.model_validate_json(processor.read_bytes())
    size = given.size if isinstance(given.size, int) else given.size["shortest_edge"]
    is_cropped = size < 384  # From there on, Transformers' image processor takes the whole image.
    preprocessing = Preprocessing(
        size=size,
        crop_share=given.crop_pct if is_cropped else 1,
        fit="crop" if is_cropped else "squash",
        mean=given.image_mean,
        std=given.image_std,
    )
    labels = [label for _, label in sorted(config.id2label.items())]
    return _NETWORKS[config.layer_type, config.depths], preprocessing, labels


def _distinct(labels: list[str]) -> tuple[str, ...]:
    """ImageNet has two classes called crane."""
    counts = Counter(labels)
    return tuple(
        label if counts[label] == 1 else f"{label} ({index})" for index, label in enumerate(labels)
    )


def _file(name: HubName, file: str) -> Path:
    from huggingface_hub import errors, hf_hub_download  # It is slow to import.

    try:
        return Path(hf_hub_download(name.repository, file, revision=name.revision))
    except errors.LocalEntryNotFoundError as error:
        raise InputError(
            f"Can't reach the Hugging Face hub for {name}. Download its model.safetensors "
            "elsewhere, and run: thorflow models import model.safetensors --name pretrained "
            "--arch NETWORK (such as resnet18). Then set train.start_from to pretrained@latest."
        ) from error
    except errors.EntryNotFoundError as error:
        raise InputError(f"{name} has no {file}, so Thorflow can't read it.") from error
    except (
        errors.RepositoryNotFoundError,
        errors.RevisionNotFoundError,
        errors.HFValidationError,
    ) as error:
        raise InputError(
            f"The Hugging Face hub has no {name}. Check the name. If it is private, set HF_TOKEN."
        ) from error
