"""The camera model, which maps pixels to rays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from superpoint_ros.datatypes import Matrix
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.calibration import (
    FISHEYE_COEFFICIENT_COUNT,
    PINHOLE_MODEL,
    Calibration,
    normalize_lens_model,
    resolve_lens_model,
)
from superpoint_ros.geometry.calibration import FISHEYE_MODEL as FISHEYE_MODEL
from superpoint_ros.geometry.calibration_files import read_calibration
from superpoint_ros.images import Size

PINHOLE_COEFFICIENT_COUNT = 14
# OpenCV's default of five iterations leaves errors of a pixel in the corners of a wide lens.
UNDISTORT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-3)
REGISTRATION_TOLERANCE = 1.0  # pixels between the intrinsics of an image and of its registered depth
_undistort_points = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)  # OpenCV 5 merged the two


class RegionOfInterest(Protocol):
    """sensor_msgs/RegionOfInterest."""

    x_offset: int
    y_offset: int
    width: int
    height: int


class CameraInfo(Protocol):
    """sensor_msgs/CameraInfo, from rclpy or rosbags."""

    width: int
    height: int
    distortion_model: str
    d: Sequence[float]
    k: Sequence[float]
    r: Sequence[float]
    p: Sequence[float]
    binning_x: int
    binning_y: int
    roi: RegionOfInterest


@dataclass(frozen=True, eq=False)
class Camera:
    """Describes the pixels as they arrive, so the camera of a rectified image has no distortion.

    Attributes:
        matrix: The 3×3 intrinsic matrix, in pixels.
        distortion: The coefficients of `model`, in OpenCV's order.
        model: "plumb_bob", "rational_polynomial" or "equidistant".
        size: The image's (width, height), or None if unknown.
        rectification: The 3×3 rotation of rays into the frame of the rectified stereo pair.
        baseline: Meters to the right of the pair's first camera.
        vertical_baseline: Meters below the pair's first camera.
    """

    matrix: Matrix
    distortion: Matrix = field(default_factory=lambda: np.zeros(0))
    model: str = PINHOLE_MODEL
    size: Size | None = None
    rectification: Matrix = field(default_factory=lambda: np.eye(3))
    baseline: float = 0
    vertical_baseline: float = 0

    def __post_init__(self) -> None:
        matrix, distortion = np.array(self.matrix, float).reshape(3, 3), np.array(self.distortion, float).ravel()
        if not (np.isfinite(matrix).all() and np.isfinite(distortion).all() and matrix[0, 0] > 0 and matrix[1, 1] > 0):
            raise InputError("the camera is not calibrated: its focal length is not positive, or a value is not finite")
        if matrix[2, :2].any():
            raise InputError(f"the camera matrix's last row is {matrix[2].tolist()}, not [0, 0, 1]: is it transposed?")
        model = normalize_lens_model(self.model or PINHOLE_MODEL)
        count = FISHEYE_COEFFICIENT_COUNT if model == FISHEYE_MODEL else PINHOLE_COEFFICIENT_COUNT
        if distortion[count:].any():
            raise InputError(f"{len(distortion)} distortion coefficients are too many for {model}")
        object.__setattr__(self, "matrix", matrix)
        object.__setattr__(self, "model", model)
        object.__setattr__(self, "distortion", np.concatenate([distortion, np.zeros(count)])[:count])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Camera) and all(np.array_equal(v, vars(other)[k]) for k, v in vars(self).items())

    @classmethod
    def from_info(cls, info: CameraInfo, rectified: bool = False) -> "Camera":
        """Create the camera of the raw or `rectified` image from a CameraInfo, with its binning and ROI applied."""
        return cls.from_calibration(convert_camera_info(info), rectified)

    @classmethod
    def from_yaml(cls, path: str | Path, rectified: bool = False, name: str = "") -> "Camera":
        """Create the camera of the raw or `rectified` image from a calibration file of a format in docs/inputs.md.

        `name`, a topic or a key such as "cam1", selects among several cameras. The default is the first.
        """
        calibration = read_calibration(Path(path), name)
        try:
            return cls.from_calibration(calibration, rectified)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @classmethod
    def from_calibration(cls, calibration: Calibration, rectified: bool = False) -> "Camera":
        """Create the camera of the raw image from K, D and R, or that of the `rectified` image from P."""
        if not calibration.is_calibrated:
            raise InputError("the camera is not calibrated: K is zero")
        projection = calibration.projection
        has_projection = projection[0, 0] and projection[1, 1]
        # P's last column is K @ t, where -t is the camera's position in the rectified frame.
        depth_offset = projection[2, 3]
        offset = projection[:2, 2] * depth_offset - projection[:2, 3]
        baselines = (offset / np.diag(projection)[:2]).tolist() if has_projection else [0, 0]
        if rectified:
            matrix = projection[:, :3] if has_projection else calibration.matrix
            size = calibration.rectified_size or calibration.size
            return cls(matrix, size=size, baseline=baselines[0], vertical_baseline=baselines[1])
        model = resolve_lens_model(calibration.model, calibration.distortion)
        rectification = calibration.rectification if calibration.rectification.any() else np.eye(3)
        return cls(calibration.matrix, calibration.distortion, model, calibration.size, rectification, *baselines)

    @property
    def focal(self) -> float:
        """The horizontal focal length, in pixels."""
        return float(self.matrix[0, 0])

    def check_size(self, width: int, height: int) -> None:
        """Raise InputError if the calibration is for another image size than `width`×`height`."""
        if self.size and tuple(self.size) != (width, height):
            raise InputError(
                f"the calibration is for {self.size[0]}×{self.size[1]}, and the images are {width}×{height}"
            )

    def compute_rays(self, pixels: Matrix) -> Matrix:
        """Return [N, 3] unit rays in the optical frame for [N, 2] (x, y) `pixels`, beyond 180° for a fisheye too."""
        points = (pixels - self.matrix[:2, 2]) / np.diag(self.matrix)[:2]
        if self.model == FISHEYE_MODEL:
            radii = np.maximum(np.linalg.norm(points, axis=1), 1e-12)
            angles = self._compute_fisheye_angles(radii)
            return np.column_stack([points * (np.sin(angles) / radii)[:, None], np.cos(angles)])
        if self.distortion.any() and len(pixels):
            distorted = pixels.astype(float)[:, None]
            undistorted = _undistort_points(
                distorted, self.matrix, self.distortion, R=None, P=None, criteria=UNDISTORT_CRITERIA
            )
            points = np.asarray(undistorted, float).reshape(-1, 2)
        rays = np.column_stack([points, np.ones(len(points))])
        return np.asarray(rays / np.linalg.norm(rays, axis=1, keepdims=True))

    def _compute_fisheye_angles(self, radii: Matrix) -> Matrix:
        """Invert the Kannala-Brandt polynomial (PAMI 2006) where it increases. OpenCV's inverse stops at 90°."""
        table_angles = np.linspace(0, np.pi, 2048)
        table_radii = table_angles * np.polyval([*self.distortion[::-1], 1], table_angles**2)
        is_increasing = np.r_[True, np.logical_and.accumulate(np.diff(table_radii) > 0)]
        return np.asarray(np.interp(radii, table_radii[is_increasing], table_angles[is_increasing]))


class StereoCalibration(NamedTuple):
    """The positional arguments of StereoMatcher."""

    left: Camera
    right: Camera
    baseline: float = 0  # meters; 0 takes it from the cameras
    right_from_left: Matrix | None = None  # 3×4 or 4×4; None uses the cameras' rectification


def convert_camera_info(info: CameraInfo) -> Calibration:
    """Return the calibration of the delivered pixels: those inside the ROI of `info`, after its binning."""
    roi, binning = info.roi, np.maximum([info.binning_x, info.binning_y], 1)
    width, height = np.array([roi.width or info.width, roi.height or info.height]) // binning
    x, y = (0.5 - np.array([roi.x_offset, roi.y_offset])) / binning - 0.5
    delivered_from_sensor = np.array([[1 / binning[0], 0, x], [0, 1 / binning[1], y], [0, 0, 1]])
    matrix, projection = np.reshape(info.k, (3, 3)), np.reshape(info.p, (3, 4))
    return Calibration(
        delivered_from_sensor @ matrix if info.k[0] else np.zeros((3, 3)),
        np.array(info.d, float),
        info.distortion_model,
        (int(width), int(height)) if width and height else None,
        np.reshape(info.r, (3, 3)),
        delivered_from_sensor @ projection,
    )


def is_calibrated(info: CameraInfo | None) -> bool:
    """Return whether `info` holds a calibration. Drivers publish K = 0 until they have one."""
    return info is not None and bool(info.k[0])


def check_depth_registration(
    image_camera: Camera | None,
    depth_camera: Camera | None,
    image_frame_id: str,
    depth_frame_id: str,
    image_size: Size,
    depth_size: Size,
) -> None:
    """Raise InputError unless the depth image has the frame, size and intrinsics of the image.

    A camera that is None and a frame id that is empty are unknown, and are not compared.
    """
    frame_ids = image_frame_id.lstrip("/"), depth_frame_id.lstrip("/")
    if all(frame_ids) and frame_ids[0] != frame_ids[1]:
        difference = f"its frame_id is {depth_frame_id!r}, and the image's is {image_frame_id!r}"
    elif image_size != depth_size:
        difference = "its size is {}×{}, and the image's is {}×{}".format(*depth_size, *image_size)
    elif (
        image_camera and depth_camera and abs(image_camera.matrix - depth_camera.matrix).max() > REGISTRATION_TOLERANCE
    ):
        intrinsics = [camera.matrix[[0, 1, 0, 1], [0, 1, 2, 2]].round(1) for camera in (depth_camera, image_camera)]
        difference = f"its fx, fy, cx, cy are {intrinsics[0].tolist()}, and the image's are {intrinsics[1].tolist()}"
    else:
        return
    raise InputError(
        f"the depth is not registered to the image: {difference}. Use the driver's aligned depth, "
        "or depth_image_proc's register node"
    )
