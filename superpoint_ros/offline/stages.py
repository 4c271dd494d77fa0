"""The sequential steps after extraction. Each calls the class that the corresponding node calls."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from superpoint_ros.datatypes import NANOSECONDS, Points
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.camera import Camera, StereoCalibration
from superpoint_ros.io.sources import Source
from superpoint_ros.io.writers.base import FrameResult
from superpoint_ros.matching.frame_matcher import FrameMatcher
from superpoint_ros.messages import cdr
from superpoint_ros.settings.matcher import MatcherSettings
from superpoint_ros.settings.odometry import OdometrySettings

Stage = Callable[[FrameResult], FrameResult]


@dataclass(frozen=True)
class RigCalibration:
    """The calibration of the first camera, if known, and of the stereo pair, if one is used."""

    camera: Camera | None
    stereo: StereoCalibration | None = None

    @classmethod
    def from_source(cls, source: Source) -> "RigCalibration":
        """Load the calibration that the source's sensors need."""
        if source.sensors == "stereo":
            stereo = source.load_stereo_calibration()
            return cls(stereo.left, stereo)
        return cls(source.load_camera())

    def require_camera(self, purpose: str) -> Camera:
        """Return `camera`, or raise InputError that says that `purpose` needs it."""
        if self.camera is None:
            raise InputError(f"{purpose} needs the camera's calibration, and the input has none: pass --camera FILE")
        return self.camera


class MatchingStage:
    """Adds tracks and, with stereo or depth, 3-D points.

    Raises InputError if the calibration is rejected before any frame has had points. After that, a rejection only
    affects its frame.
    """

    def __init__(self, calibration: RigCalibration, settings: MatcherSettings) -> None:
        self._calibration = calibration
        self._matcher = FrameMatcher(settings)
        self._has_had_points = False

    def __call__(self, result: FrameResult) -> FrameResult:
        if self._calibration.stereo and result.frame.is_unpaired:  # the nodes process only complete pairs
            return result
        matches = self._matcher(
            result.features,
            cdr.get_stamp(result.frame.header),
            self._calibration.camera,
            right=result.right_features,
            stereo=self._calibration.stereo,
            depth=result.loaded.depth,
        )
        if matches.error and not self._has_had_points:
            raise InputError(matches.error)
        self._has_had_points |= bool(matches.points)
        points = Points.make_empty() if result.frame.is_unpaired else matches.points
        return replace(result, tracks=matches.tracks, points=points, points_error=matches.error)


class OdometryStage:
    """Adds the camera's pose, unless tracking is lost. It follows a stage that adds tracks and points."""

    def __init__(self, calibration: RigCalibration, settings: OdometrySettings) -> None:
        from superpoint_ros.odometry import Odometry

        self._odometry = Odometry(calibration.require_camera("odometry"), **asdict(settings))

    def __call__(self, result: FrameResult) -> FrameResult:
        if result.tracks is None:
            return result
        seconds = cdr.get_stamp(result.frame.header) / NANOSECONDS
        estimate = self._odometry(result.features, result.tracks, result.points, seconds)
        return replace(result, pose=estimate.pose if estimate else None)
