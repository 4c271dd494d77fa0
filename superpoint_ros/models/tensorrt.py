"""Configures the TensorRT provider: FP16, and one engine for all image sizes."""

import contextlib
import ctypes
import ctypes.util
import importlib
import os
from importlib.util import find_spec
from pathlib import Path

from superpoint_ros.cache import get_cache_directory
from superpoint_ros.errors import require_extra
from superpoint_ros.models.image_input import ImageInput
from superpoint_ros.models.session import ProviderOptions

DEFAULT_MAX_SIDE = 2048  # pixels; an engine reserves memory for its largest input
OPTIMAL_SIZE = (640, 480)
FIRST_STRONGLY_TYPED_VERSION = 11  # it has no FP16 builder flag, and takes each tensor's precision from the graph


def load_tensorrt() -> int:
    """Load TensorRT's libraries, and return its major version: 0 if it is missing, or older than 10."""
    if find_spec("tensorrt"):  # pip's libraries are not on the linker's path, and the import loads them
        return int(importlib.import_module("tensorrt").__version__.split(".")[0])
    library = ctypes.util.find_library("nvinfer")
    return ctypes.CDLL(library).getInferLibVersion() // 10000 if library else 0


def _convert_to_float16(path: Path) -> bytes:
    with require_extra("models"):
        import onnx
        from onnxruntime.transformers.float16 import convert_float_to_float16

    return bytes(convert_float_to_float16(onnx.load(path), keep_io_types=True).SerializeToString())


def configure_tensorrt(
    path: Path, file_hash: str, image_input: ImageInput, size_multiple: int, max_side: int, version: int
) -> tuple[Path | bytes, ProviderOptions]:
    """Return the model to open, and the provider's options.

    With an explicit shape profile, the engine is built when the session opens, and never for a later image.

    Args:
        path: The ONNX file.
        file_hash: Its SHA-256, which names the engine cache.
        image_input: Its input.
        size_multiple: The multiple to which images are padded, and so the smallest side.
        max_side: The largest width or height in pixels, before padding.
        version: From `load_tensorrt`.
    """
    is_strongly_typed = version >= FIRST_STRONGLY_TYPED_VERSION
    options: ProviderOptions = {} if is_strongly_typed else {"trt_fp16_enable": True}
    if image_input.is_dynamic:
        for name, size in {"min": (1, 1), "opt": OPTIMAL_SIZE, "max": (max_side, max_side)}.items():
            width, height = (side + -side % size_multiple for side in size)
            shape = "x".join(map(str, image_input.get_shape((width, height))))
            options[f"trt_profile_{name}_shapes"] = f"{image_input.name}:{shape}"
    engine_directory = get_cache_directory() / "tensorrt" / f"{file_hash}-{max_side}-{version}"
    with contextlib.suppress(OSError):
        engine_directory.mkdir(parents=True, exist_ok=True)
    if os.access(engine_directory, os.W_OK):  # otherwise the engine is built at each start
        options |= {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(engine_directory)}
    return _convert_to_float16(path) if is_strongly_typed else path, options
