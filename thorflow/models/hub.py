"""Downloads a network from the Hugging Face hub, as timm or Transformers describe it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from thorflow.errors import InputError, ThorflowError
from thorflow.models.family import families, network_names
from thorflow.settings import Preprocessing
from thorflow.settings.hub import HubName

Channels = tuple[float, float, float]

_USUAL = Preprocessing()
_ANY_CONFIG = TypeAdapter(dict[str, Any])


class HubUnreachableError(ThorflowError):
    """It may be down for a moment, so a task tries again."""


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
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    mean: Channels
    std: Channels


class _TimmConfig(BaseModel):
    model_args: dict[str, Any] | None = Field(None, max_length=0)
    label_names: list[str] = []
    id2label: dict[int, str] = {}
    """Where Transformers wraps it."""
    pretrained_cfg: _TimmInput


class _TransformersConfig(BaseModel):
    model_type: str
    id2label: dict[int, str] = {}


class _Sides(BaseModel):
    height: int
    width: int


class _TransformersInput(BaseModel):
    size: int | _Sides | dict[Literal["shortest_edge"], int]
    crop_pct: float = _USUAL.crop_share
    do_center_crop: bool = False
    crop_size: int | _Sides = 224
    resample: Literal[2, 3] = 2
    """Pillow's numbers for bilinear and bicubic."""
    do_rescale: bool = True
    rescale_factor: float = Field(1 / 255, gt=0)
    do_normalize: bool = True
    image_mean: Channels = (0.5, 0.5, 0.5)
    image_std: Channels = (0.5, 0.5, 0.5)


def download(asked: HubName) -> HubModel:
    config = _file(asked, "config.json")
    # The cache keeps a file in a folder that is named after its commit.
    name = asked._replace(revision=config.parent.name)
    refusal = f"{asked} is none of {', '.join(network_names())} as Thorflow has them"
    try:
        values = _ANY_CONFIG.validate_json(config.read_bytes())
        is_timm = values.get("model_type") in (None, "", "timm_wrapper")
        key = "architecture" if is_timm else "model_type"
        found = (family.network_on_hub(values) for family in families())
        if (network := next(filter(None, found), None)) is None:
            raise InputError(f"{refusal}: its {key} is {values.get(key)!r:.60}.")
        preprocessing, labels = _by_timm(config) if is_timm else _by_transformers(config, name)
    except _NotSquareError as error:
        raise InputError(f"{asked} takes images of {error}, and Thorflow's are square.") from error
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        detail = f"its {key} is {problem['input']!r:.60}" if key else problem["msg"]
        raise InputError(f"{refusal}: {detail}.") from error
    weights = _file(name, "model.safetensors")
    return HubModel(name, weights, network, preprocessing, _distinct(labels))


class _NotSquareError(Exception):
    pass


def _side(size: int | _Sides) -> int:
    if isinstance(size, _Sides) and size.height != size.width:
        raise _NotSquareError(f"{size.height} × {size.width} px")
    return size.height if isinstance(size, _Sides) else size


def _by_timm(file: Path) -> tuple[Preprocessing, list[str]]:
    config = _TimmConfig.model_validate_json(file.read_bytes())
    given = config.pretrained_cfg
    preprocessing = Preprocessing(
        size=_side(_Sides(height=given.input_size[1], width=given.input_size[2])),
        crop_share=given.crop_pct,
        fit="squash" if given.crop_mode == "squash" else "crop",
        interpolation=given.interpolation,
        mean=given.mean,
        std=given.std,
    )
    return preprocessing, config.label_names or _in_order(config.id2label)


def _by_transformers(file: Path, name: HubName) -> tuple[Preprocessing, list[str]]:
    config = _TransformersConfig.model_validate_json(file.read_bytes())
    processor = _file(name, "preprocessor_config.json")
    given = _TransformersInput.model_validate_json(processor.read_bytes())
    resized = given.size["shortest_edge"] if isinstance(given.size, dict) else _side(given.size)
    size = _side(given.crop_size) if given.do_center_crop else resized
    share = size / resized
    # A bare number means a square to ViT's processor, and the shorter side to the others.
    is_squashed = isinstance(given.size, _Sides) or config.model_type == "vit"
    if not (given.do_center_crop or is_squashed):
        is_squashed = size >= 384  # From there on, ConvNeXt's processor takes the whole image.
        share = 1 if is_squashed else given.crop_pct
    mean, std = (given.image_mean, given.image_std) if given.do_normalize else ([0] * 3, [1] * 3)
    white = round(255 * given.rescale_factor, 6) if given.do_rescale else 255
    preprocessing = Preprocessing.model_validate(
        {
            "size": size,
            "crop_share": share,
            "fit": "squash" if is_squashed else "crop",
            "interpolation": "bicubic" if given.resample == 3 else "bilinear",
            "mean": [value / white for value in mean],
            "std": [value / white for value in std],
        }
    )
    return preprocessing, _in_order(config.id2label)


def _in_order(labels: dict[int, str]) -> list[str]:
    return [label for _, label in sorted(labels.items())]


def _distinct(labels: list[str]) -> tuple[str, ...]:
    """ImageNet has two classes called crane."""
    counts = Counter(labels)
    return tuple(
        label if counts[label] == 1 else f"{label} ({index})" for index, label in enumerate(labels)
    )


def _file(name: HubName, file: str) -> Path:
    from huggingface_hub import constants, errors, hf_hub_download  # It is slow to import.

    try:
        return Path(hf_hub_download(name.repository, file, revision=name.revision))
    except errors.LocalEntryNotFoundError as error:
        # Only where it was told to be offline can waiting not help.
        kind = InputError if constants.HF_HUB_OFFLINE else HubUnreachableError
        raise kind(
            f"Can't reach the Hugging Face hub for {name}. Download its model.safetensors "
            "elsewhere, and run: thorflow models import model.safetensors --name pretrained "
            "--arch NETWORK. Then set train.start_from to pretrained@latest."
        ) from error
    except errors.GatedRepoError as error:
        raise InputError(
            f"{name} is gated. Accept its terms on the Hugging Face hub, and set HF_TOKEN."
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
