"""The cache directory, for compiled kernels, downloaded models, steerers and TensorRT engines."""

from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return `$XDG_CACHE_HOME/superpoint_ros`, or `~/.cache/superpoint_ros`. It may not exist or be writable."""
    return platformdirs.user_cache_path("superpoint_ros")
