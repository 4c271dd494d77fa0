"""A camera's calibration as a file or message states it, and the names of lens models."""

import re
from dataclasses import dataclass, field

import numpy as np

from superpoint_ros.datatypes import Matrix
from superpoint_ros.errors import InputError

PINHOLE_MODEL, RATIONAL_MODEL, FISHEYE_MODEL = "plumb_bob", "rational_polynomial", "equidistant"
FISHEYE_COEFFICIENT_COUNT = 4
# Each model's names in ROS, OpenCV, Kalibr, EuRoC, ORB-SLAM and librealsense, in lowercase and without separators.
# realsense-ros, too, publishes librealsense's three Brown-Conrady variants as plumb_bob.
LENS_MODEL_NAMES = {
    PINHOLE_MODEL: (
        *("plumbbob", "radtan", "radialtangential", "opencv", "pinhole", "none"),
        *("brownconrady", "modifiedbrownconrady", "inversebrownconrady"),
    ),
    RATIONAL_MODEL: ("rationalpolynomial", "rational", "fullopencv"),
    FISHEYE_MODEL: (
        *("equidistant", "equi", "fisheye", "opencvfisheye"),
        *("kannalabrandt", "kannalabrandt4", "kannalabrandt8", "kb4"),
    ),
}


@dataclass(frozen=True, eq=False)
class Calibration:
    """The fields of a CameraInfo, which describe both the raw and the rectified image, and the camera's mounting."""

    matrix: Matrix  # K, 3×3
    distortion: Matrix = field(default_factory=lambda: np.zeros(0))
    model: str = ""  # as the file spells it; empty if it names none
    size: tuple[int, int] | None = None  # width, height
    rectification: Matrix = field(default_factory=lambda: np.eye(3))  # R, 3×3
    projection: Matrix = field(default_factory=lambda: np.zeros((3, 4)))  # P, 3×4; zero if unknown
    rectified_size: tuple[int, int] | None = None  # where it differs from `size`
    names: tuple[str, ...] = ()  # its key in a file of several cameras, and its topic
    camera_from_rig: Matrix | None = None  # 4×4, from a frame that all cameras of the file share to the raw camera
    camera_from_imu: Matrix | None = None  # 4×4

    @property
    def is_calibrated(self) -> bool:
        """Drivers publish K = 0 until they have a calibration."""
        return bool(self.matrix[0, 0])


def normalize_lens_model(name: str) -> str:
    """Return the ROS name of the lens model `name`, or raise InputError if it is not supported."""
    key = re.sub(r"[\W_]", "", name.lower())
    for model, names in LENS_MODEL_NAMES.items():
        if key in names:
            return model
    raise InputError(f"unknown lens model {name[:40]!r}: expected {', '.join(LENS_MODEL_NAMES)}")


def resolve_lens_model(name: str, distortion: Matrix) -> str:
    """Return the ROS name of the lens model. Without a `name`, the number of `distortion` coefficients must decide."""
    if name.strip():
        return normalize_lens_model(name)
    if distortion.size == FISHEYE_COEFFICIENT_COUNT and distortion.any():
        raise InputError(
            "the calibration has 4 distortion coefficients and no lens model: set distortion_model to "
            f"{PINHOLE_MODEL} if they are k1, k2, p1, p2, or to {FISHEYE_MODEL} if they are a fisheye's k1 to k4"
        )
    return PINHOLE_MODEL
