"""Downloads a network from the Hugging Face hub, as timm or Transformers describe it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from thorflow.errors import InputError
from thorflow.models.family import families, network_names
from thorflow.settings import Preprocessing
from thorflow.settings.hub import HubName

Channels = tuple[float, float, float]

_USUAL = Preprocessing()
_ANY_CONFIG = TypeAdapter(dict[str, Any])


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
    model_args: None = None
    label_names: list[str] = []
    pretrained_cfg: _TimmInput


class _TransformersConfig(BaseModel):
    id2label: dict[int, str] = {}


class _TransformersInput(BaseModel):
    size: int | dict[Literal["shortest_edge"], int]
    crop_pct: float = _USUAL.crop_share
    image_mean: Channels
    image_std: Channels


def download(asked: HubName) -> HubModel:
    config = _file(asked, "config.json")
    # The cache keeps a file in a folder that is named after its commit.
    name = asked._replace(revision=config.parent.name)
    refusal = f"{asked} is none of {', '.join(network_names())} as Thorflow has them"
    try:
        values = _ANY_CONFIG.validate_json(config.read_bytes())
        key = "model_type" if values.get("model_type") else "architecture"
        found = (family.network_on_hub(values) for family in families())
        if (network := next(filter(None, found), None)) is None:
            raise InputError(f"{refusal}: its {key} is {values.get(key)!r:.60}.")
        preprocessing, labels = (
            _by_timm(config) if key == "architecture" else _by_transformers(config, name)
        )
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        detail = f"its {key} is {problem['input']!r:.60}" if key else problem["msg"]
        raise InputError(f"{refusal}: {detail}.") from error
    weights = _file(name, "model.safetensors")
    return HubModel(name, weights, network, preprocessing, _distinct(labels))


def _by_timm(file: Path) -> tuple[Preprocessing, list[str]]:
    config = _TimmConfig.model_validate_json(file.read_bytes())
    given = config.pretrained_cfg
    preprocessing = Preprocessing(
        size=given.input_size[1],
        crop_share=given.crop_pct,
        fit="squash" if given.crop_mode == "squash" else "crop",
        mean=given.mean,
        std=given.std,
    )
    return preprocessing, config.label_names


def _by_transformers(file: Path, name: HubName) -> tuple[Preprocessing, list[str]]:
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
    return preprocessing, labels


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
            "--arch NETWORK. Then set train.start_from to pretrained@latest."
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
