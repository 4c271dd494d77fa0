"""One frame's features to tracks and 3-D points: the step that the matcher node and the commands share."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import NANOSECONDS, Floats, Points, Tracks
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.camera import Camera, StereoCalibration
from superpoint_ros.matching.depth import back_project_depth
from superpoint_ros.matching.stereo import StereoMatcher
from superpoint_ros.matching.tracker import Matcher
from superpoint_ros.settings.matcher import MatcherSettings
from superpoint_ros.steerers import get_steerers


@dataclass(frozen=True, eq=False)
class FrameMatches:
    """The result of one frame.

    Attributes:
        tracks: The tracks that reach the frame.
        points: Its 3-D points. None without right features or depth, and empty if `error` is set.
        error: Why there are no points, or empty. The tracks are valid either way.
        has_steerers: Whether matching holds at any roll. Without steerers it is upright only.
    """

    tracks: Tracks
    points: Points | None
    error: str
    has_steerers: bool


class FrameMatcher:
    """Tracks a stream of frames, and computes their 3-D points from stereo or depth."""

    def __init__(self, settings: MatcherSettings | None = None) -> None:
        self.matcher = Matcher(**asdict(settings or MatcherSettings()))

    @property
    def settings(self) -> MatcherSettings:
        """May be replaced between frames."""
        return self.matcher.settings

    @settings.setter
    def settings(self, settings: MatcherSettings) -> None:
        self.matcher.settings = settings

    def reset(self) -> None:
        """Discard all tracks. Their ids are not reused."""
        self.matcher.reset()

    def __call__(
        self,
        features: Features,
        stamp: int,
        camera: Camera | None = None,
        *,
        right: Features | None = None,
        stereo: StereoCalibration | None = None,
        depth: Floats | None = None,
    ) -> FrameMatches:
        """Process one frame.

        Args:
            features: The features of the (left) image.
            stamp: Its time in nanoseconds.
            camera: Its calibration, if known.
            right: The features of the right image.
            stereo: The calibration of both cameras. Required with `right`.
            depth: [H, W] meters, registered to the image, with NaN in holes. Requires `camera`.

        Raises:
            InputError: `camera` is calibrated for another image size, or the features are not finite.
        """
        self.matcher.set_camera(camera)
        tracks = self.matcher(features, stamp / NANOSECONDS)
        try:
            points, message = self._compute_points(features, camera, right, stereo, depth), ""
        except InputError as error:
            points, message = Points.make_empty(), str(error)
        if points is not None:
            points = replace(points, ids=tracks.keypoint_ids[points.left_indices])
        return FrameMatches(tracks, points, message, get_steerers(features) is not None)

    def _compute_points(
        self,
        features: Features,
        camera: Camera | None,
        right: Features | None,
        stereo: StereoCalibration | None,
        depth: Floats | None,
    ) -> Points | None:
        if right is not None:
            if stereo is None:
                raise InputError("stereo needs a calibration for both cameras")
            return StereoMatcher(*stereo, **asdict(self.settings))(features, right)
        if depth is not None:
            if camera is None:
                raise InputError("points from depth need the camera's calibration")
            return back_project_depth(features, depth, camera)
        return None


def compile_kernels() -> None:
    """Compile the matching kernels now, so that the first frame does not wait for them."""
    rng = np.random.default_rng(0)
    keypoints, descriptors = rng.uniform(8, 400, (64, 2)).astype(np.float32), rng.normal(size=(64, 16))
    left = Features(keypoints, np.ones(64, np.float32), descriptors.astype(np.float32), image_size=(400, 400))
    right, camera = replace(left, keypoints=keypoints - np.array([8, 0], np.float32)), Camera(np.diag([400.0, 400, 1]))
    matcher = FrameMatcher(MatcherSettings(max_tracks=16))
    for stamp in range(2):
        matcher(left, stamp, camera, right=right, stereo=StereoCalibration(camera, camera, 0.1))
