"""Learned keypoints and descriptors at ORB's cost."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from superpoint_ros.core import Features as Features
    from superpoint_ros.extractor import Extractor as Extractor
    from superpoint_ros.geometry.camera import Camera as Camera
    from superpoint_ros.matching.stereo import StereoMatcher as StereoMatcher
    from superpoint_ros.matching.tracker import Matcher as Matcher
    from superpoint_ros.messages.point_clouds import read_cloud as read_cloud
    from superpoint_ros.messages.point_clouds import read_features as read_features
    from superpoint_ros.odometry import Odometry as Odometry

__version__ = "0.3.0"

# Otherwise ONNX Runtime stores an identifier of the machine, and reports its use to Microsoft. It reads this on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `superpoint --help` and the bare core do not wait for ONNX Runtime and OpenCV.
_LAZY_EXPORTS = {
    "Camera": "geometry.camera",
    "Extractor": "extractor",
    "Features": "core",
    "Matcher": "matching.tracker",
    "Odometry": "odometry",
    "StereoMatcher": "matching.stereo",
    "read_cloud": "messages.point_clouds",
    "read_features": "messages.point_clouds",
}
__all__ = list(_LAZY_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_EXPORTS[name]}"), name)
