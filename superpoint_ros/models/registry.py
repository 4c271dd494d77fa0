"""Resolves a model's name to its file."""

from pathlib import Path

from superpoint_ros.cache import get_cache_directory
from superpoint_ros.errors import ModelError
from superpoint_ros.models.downloads import PUBLISHED

BUNDLED = Path(__file__).parent / "bundled"
FLOAT_SUFFIX = ".float.onnx"
# An alias moves to newer weights; a versioned name never does.
ALIASES = {"default": "base-v3", "tiny": "tiny-v3", "large": "base-v2"}


def list_bundled_models() -> list[str]:
    """Return the versioned names of the bundled models."""
    return sorted(path.stem for path in BUNDLED.glob("*.onnx") if not path.name.endswith(FLOAT_SUFFIX))


def get_download_path(name: str) -> Path:
    """Return where `superpoint models download` stores the published model `name`."""
    return get_cache_directory() / "models" / f"{name}.onnx"


def find_model(model: str, prefer_float: bool = False) -> Path:
    """Return the file of `model`, a name or a path. `prefer_float` selects the FP32 form of a bundled model."""
    name = ALIASES.get(model, model)
    if name in list_bundled_models():
        return BUNDLED / (name + (FLOAT_SUFFIX if prefer_float else ".onnx"))
    if name in PUBLISHED:
        if not get_download_path(name).is_file():
            raise ModelError(f"model '{name}' is not downloaded: run superpoint models download {name}")
        return get_download_path(name)
    path = Path(model).expanduser()
    if not path.is_file():
        raise ModelError(
            f"model '{model}' is neither a file nor bundled ({', '.join([*ALIASES, *list_bundled_models()])})"
        )
    return path
