"""The interface of every input, and the choice of its calibration and sensors."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from superpoint_ros.datatypes import Matrix
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.calibration import Calibration
from superpoint_ros.geometry.calibration_files import read_calibration, read_calibrations, select_calibration
from superpoint_ros.geometry.camera import Camera, StereoCalibration
from superpoint_ros.geometry.pose import invert_pose, load_pose, make_pose
from superpoint_ros.geometry.trajectory import Trajectory
from superpoint_ros.io.sources.frame import Frame, PassthroughMessage
from superpoint_ros.messages.topic_names import is_rectified
from superpoint_ros.settings.nodes import MatcherNodeSettings, NodeSettings

DEFAULT_FPS = 20.0
MAX_STORED_BASELINE = 10.0  # meters; OpenCV keeps the unit of the checkerboard, which is often millimeters

Sensors = Literal["mono", "stereo", "depth"]
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceOptions:
    """How to read an input. docs/inputs.md describes each option under its command-line name."""

    topic: str = ""  # the image topic, or a dataset's camera directory
    fps: float = DEFAULT_FPS  # of frames that have no times
    image_geometry: str = "auto"
    camera_file: Path | None = None
    right_camera_file: Path | None = None
    sensors: Sensors | Literal["auto"] = "mono"  # "auto" is stereo or depth, whichever the input has
    right_topic: str = ""
    depth_topic: str = ""
    depth_scale: float = 0.0  # counts per meter; 0 is the input's default
    baseline: float = 0.0  # meters
    right_from_left: str = ""  # the path of a pose file
    stereo_tolerance: float = NodeSettings.stereo_tolerance  # seconds
    depth_tolerance: float = MatcherNodeSettings.depth_tolerance  # seconds


class Source(ABC):
    """A sequence of frames, with whatever calibration and ground truth the input has.

    Attributes:
        path: The input.
        frame_count: The number of frames, or 0 if unknown.
        topic: The image topic of a bag; otherwise empty.
        stamps: The frames' stamps in nanoseconds, where they are known without reading the frames.
        sensors: Whether frames have a `right` or a `depth` partner.
        right_topic: The topic or directory of the right camera, used or not; empty if there is none.
        depth_topic: Likewise, of the depth images.
        depth_scale: The counts per meter of 16-bit depth.
    """

    def __init__(self, path: Path, options: SourceOptions) -> None:
        self.path, self.options = path, options
        self.frame_count = 0
        self.topic = self.right_topic = self.depth_topic = ""
        self.stamps: Sequence[int] = ()
        self.sensors: Sensors = "mono"
        self.depth_scale = options.depth_scale
        self._camera_name = options.topic  # the topic or directory, which selects among several calibrations
        self._has_reported_missing_calibration = False

    @abstractmethod
    def iter_frames(self) -> Iterator[Frame]:
        """Yield the frames in order. A damaged input raises InputError after the frames that could be read."""

    def iter_messages(self) -> Iterator[Frame | PassthroughMessage]:
        """Yield the frames and, for a bag, all of its messages."""
        return self.iter_frames()

    def list_files(self) -> list[Path]:
        """Return every file that this source reads or may read."""
        options = self.options
        pose_file = Path(options.right_from_left) if options.right_from_left else None
        option_files = options.camera_file, options.right_camera_file, pose_file
        return [*self._list_input_files(), *filter(None, option_files)]

    def select_sensors(self) -> None:
        """Set `sensors` as the options request, or raise InputError naming what the input lacks."""
        errors = []
        requested = self.options.sensors
        candidates: tuple[Sensors, ...] = ("stereo", "depth") if requested == "auto" else (requested,)
        for sensors in candidates:
            try:
                if sensors == "stereo":
                    self.load_stereo_calibration()
                elif sensors == "depth":
                    self._check_depth()
                    self._require_calibration(self._camera_name, self._find_left_calibration(), "--camera")
            except InputError as error:
                errors.append(str(error))
            else:
                self.sensors = sensors
                return
        prefix = "metric scale needs a second camera or depth: " if requested == "auto" else ""
        raise InputError(prefix + "; ".join(errors))

    def describe_unused_sensors(self) -> str:
        """Return a sentence that names the second camera or depth that a monocular run ignores, or ""."""
        unused = {"--stereo": self.right_topic, "--depth": self.depth_topic} if self.sensors == "mono" else {}
        return "; ".join(f"{name} is not used: pass {flag} for 3-D points" for flag, name in unused.items() if name)

    def load_camera(self) -> Camera | None:
        """Return the camera of the frames, from `camera_file` or the input. Log a warning once if there is none."""
        calibration = self._find_left_calibration()
        if calibration and (calibration.is_calibrated or self.options.camera_file):
            return self._make_camera(self._camera_name, calibration)
        if not self._has_reported_missing_calibration:
            self._has_reported_missing_calibration = True
            description = self._describe_missing_calibration(self._camera_name, calibration, "--camera")
            logger.warning("%s. Continuing with an uncalibrated camera", description)
        return None

    def load_stereo_calibration(self) -> StereoCalibration:
        """Return both cameras and their relative pose, or raise InputError naming what is missing."""
        if not self.right_topic:
            raise InputError(f"{self.path} has no right camera{self._describe_expected_right_camera()}")
        options, names = self.options, (self._camera_name, self.right_topic)
        calibrations = (
            self._require_calibration(names[0], self._find_left_calibration(), "--camera"),
            self._require_calibration(names[1], self._find_right_calibration(), "--right-camera"),
        )
        left, right = map(self._make_camera, names, calibrations)
        has_baseline = (left.baseline, left.vertical_baseline) != (right.baseline, right.vertical_baseline)
        rectified = self._is_rectified(names[0], calibrations[0])
        if rectified and has_baseline:
            return StereoCalibration(left, right)
        if options.right_from_left or options.baseline:
            pose = load_pose(options.right_from_left) if options.right_from_left else None
            return StereoCalibration(left, right, options.baseline, pose)
        if calibrations[0].camera_from_rig is not None and calibrations[1].camera_from_rig is not None:
            pose = calibrations[1].camera_from_rig @ invert_pose(calibrations[0].camera_from_rig)
        elif has_baseline:
            return StereoCalibration(left, right)
        elif (pose := self._find_right_from_left()) is None:
            raise InputError(
                f"{self.path} has no pose of {self.right_topic} relative to the left camera, in the calibration or "
                "on /tf_static: pass --right-from-left FILE, or --baseline for parallel cameras"
            )
        if (baseline := math.hypot(*pose[:3, 3])) > MAX_STORED_BASELINE:
            raise InputError(
                f"the calibration's stereo baseline is {baseline:g}, so its unit is probably not meters: "
                "pass the pose in meters with --right-from-left FILE"
            )
        if rectified and all(calibration.rectification.any() for calibration in calibrations):
            left_rotation, right_rotation = (make_pose(c.rectification, (0, 0, 0)) for c in calibrations)
            pose = right_rotation @ make_pose(pose[:3, :3], pose[:3, 3]) @ left_rotation.T
        return StereoCalibration(left, right, 0, pose)

    def load_ground_truth(self) -> Trajectory | None:
        """Return the camera's poses, if the input's layout has them."""
        return None

    def read_poses(self, topic: str) -> Trajectory:
        """Return the poses on a `topic` of a bag."""
        raise InputError(f"the ground truth {topic} is not a file, and only a bag has topics")

    def close(self) -> None:  # noqa: B027  (most sources hold nothing open)
        """Release the input."""

    def _list_input_files(self) -> list[Path]:
        return [self.path]

    def _read_calibration(self, name: str) -> Calibration | None:
        """Return the input's own calibration of the camera `name`."""
        return None

    def _describe_calibration_location(self, name: str) -> str:
        """Say where `_read_calibration` looks, as in " on /camera_info"."""
        return ""

    def _describe_expected_right_camera(self) -> str:
        return ""

    def _find_right_from_left(self) -> Matrix | None:
        """Return the cameras' relative pose where the input stores it apart from their calibrations."""
        return None

    def _check_depth(self) -> None:
        """Raise InputError unless the input has registered depth."""
        raise InputError(f"{self.path} has no depth images")

    def _is_rectified(self, name: str, calibration: Calibration) -> bool:
        if self.options.image_geometry == "auto" and calibration.rectified_size not in (None, calibration.size):
            return self._read_image_size() == calibration.rectified_size
        return is_rectified(self.options.image_geometry, name)

    def _read_image_size(self) -> tuple[int, int] | None:
        for frame in self.iter_frames():
            height, width = frame.load().shape
            return width, height
        return None

    def _find_left_calibration(self) -> Calibration | None:
        file = self.options.camera_file
        return read_calibration(file, self._camera_name) if file else self._read_calibration(self._camera_name)

    def _find_right_calibration(self) -> Calibration | None:
        if self.options.right_camera_file:
            return read_calibration(self.options.right_camera_file, self.right_topic)
        if self.options.camera_file:
            return self._select_right_calibration(self.options.camera_file) or self._read_calibration(self.right_topic)
        return self._read_calibration(self.right_topic)

    def _select_right_calibration(self, file: Path) -> Calibration | None:
        """Return the right camera of a `file` that has several, where it may be unnamed and follow the left one."""
        calibrations = read_calibrations(file)
        left, right = (select_calibration(calibrations, name) for name in (self._camera_name, self.right_topic))
        return right if right is not left else next(iter(calibrations[calibrations.index(left) + 1 :]), None)

    def _require_calibration(self, name: str, calibration: Calibration | None, flag: str) -> Calibration:
        if not (calibration and calibration.is_calibrated):
            raise InputError(self._describe_missing_calibration(name, calibration, flag))
        return calibration

    def _describe_missing_calibration(self, name: str, calibration: Calibration | None, flag: str) -> str:
        location = self._describe_calibration_location(name)
        return f"{self.path} has no calibration{location}{' (K is zero)' if calibration else ''}: pass {flag} FILE"

    def _make_camera(self, name: str, calibration: Calibration) -> Camera:
        rectified = self._is_rectified(name, calibration)
        try:
            return Camera.from_calibration(calibration, rectified)
        except InputError as error:
            origin = self.options.camera_file or f"{self.path}, calibration{self._describe_calibration_location(name)}"
            raise InputError(f"{origin}: {error}") from error
