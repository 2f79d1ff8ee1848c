"""Where this machine keeps kernels, compiled graphs and shards from one run to the next."""

from pathlib import Path

from platformdirs import user_cache_path

REMEDY = "Make it writable, or set XDG_CACHE_HOME to a folder that is."


def cache_root() -> Path:
    return user_cache_path("thorflow")


def describe_unwritable(folder: Path, error: Exception, remedy: str = REMEDY) -> str:
    reason = getattr(error, "strerror", None) or error
    return f"The cache {folder} can't be written ({reason}). {remedy}"
