"""Keyframe-based visual odometry."""

from collections import deque
from dataclasses import replace

import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import Matrix, Points, Tracks
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.matching.nearest_neighbor import single_threaded_blas
from superpoint_ros.matching.tracker import Matcher
from superpoint_ros.odometry.estimate import (
    OdometryEstimate,
    compute_motion,
    compute_motion_covariance,
    measure_motion,
    transform_covariance,
)
from superpoint_ros.odometry.kernels import IMAGE_WEIGHT, INVERSE_DEPTH
from superpoint_ros.odometry.localization import Localization, localize_frame
from superpoint_ros.odometry.observations import Observations, make_observations
from superpoint_ros.odometry.sensor_model import SensorModel
from superpoint_ros.odometry.window import Correspondences, Keyframe, KeyframeWindow
from superpoint_ros.settings.odometry import OdometrySettings

INITIAL_VARIANCE = 1e-9  # the first pose is exact by definition, but consumers invert the covariance
RECOVERY_INLIER_FACTOR = 2
OLDER_KEYFRAMES_PER_FRAME = 2  # bounds the time that a lost frame takes
MIN_KEYFRAME_MOTION = 4.0  # pixels; keyframes of a stationary camera would only add drift
MAX_PARALLAX = 0.25  # the distance from the last keyframe, over the scene's depth
SAFE_INLIER_FACTOR = 4  # times min_inliers: with fewer inliers, any frame becomes a keyframe


class Odometry:
    """Estimates the metric pose of a stereo or RGB-D camera from tracks and 3-D points.

    Args:
        camera: The calibration of the (left) camera. The attribute may be replaced between frames.
        settings: The odometry settings of docs/parameters.md.
    """

    def __init__(self, camera: Camera, **settings: object) -> None:
        self.camera = camera
        self.settings = OdometrySettings().with_changes(settings)
        self.reset()

    def reset(self) -> None:
        """Discard all keyframes. The next frame with enough 3-D points is the new origin."""
        self._window: KeyframeWindow | None = None
        self._recent_keyframes: deque[Keyframe] = deque(maxlen=self.settings.recovery_keyframes)
        self._candidate: tuple[Keyframe, Correspondences] | None = None  # the latest frame since the last keyframe
        self._recovery_attempt = 0
        self._sensor = SensorModel()
        self._has_tracked = False
        self._previous_pose: Matrix | None = None
        self._previous_stamp: float | None = None

    def __call__(
        self, features: Features, tracks: Tracks, points: Points | None, stamp: float | None = None
    ) -> OdometryEstimate | None:
        """Return one frame's pose, or None while tracking is lost.

        Args:
            features: The keypoints of the (left) image. Descriptors are needed only for recovery, and may be [N, 0].
            tracks: The Matcher's result for `features`.
            points: The 3-D points of `features`. Without them a frame gets a pose, but cannot become a keyframe.
            stamp: The time in seconds. One before the previous stamp, as when a bag loops, resets the odometry.
        """
        observations = make_observations(self.camera, features, tracks, points)
        time_step = self._advance_time(stamp)
        estimate: OdometryEstimate | None
        with single_threaded_blas:
            if localization := self._track_frame(observations):
                estimate = self._accept_pose(observations, localization, time_step, force_keyframe=False)
            elif localization := self._recover_tracking(observations):
                estimate = self._accept_pose(observations, localization, time_step, force_keyframe=True)
            else:
                estimate = self._initialize_window(observations)
        self._previous_pose = estimate.pose.copy() if estimate else None
        return estimate

    def _advance_time(self, stamp: float | None) -> float:
        """Return the seconds since the previous frame, or 0 if unknown."""
        time_step = 0.0 if stamp is None or self._previous_stamp is None else stamp - self._previous_stamp
        if time_step < 0:
            self.reset()
        self._previous_stamp = stamp
        return max(time_step, 0.0)

    def _has_enough_points(self, observations: Observations) -> bool:
        return bool(observations.has_depth.sum() >= RECOVERY_INLIER_FACTOR * self.settings.min_inliers)

    def _initialize_window(self, observations: Observations) -> OdometryEstimate | None:
        """Start at the origin. A first frame that nothing matches, such as one before auto-exposure, is replaced."""
        if self._has_tracked or not self._has_enough_points(observations):
            return None
        is_first = self._window is None
        keyframe = _make_keyframe(observations, np.eye(4), INITIAL_VARIANCE * np.eye(6))
        self._window = KeyframeWindow(keyframe, self.settings.window_size, self._sensor)
        self._recent_keyframes.clear()
        self._recent_keyframes.append(keyframe)
        if not is_first:
            return None
        return OdometryEstimate(np.eye(4), keyframe.covariance.copy(), None, None, self._window.visible_count, True)

    def _track_frame(self, observations: Observations) -> Localization | None:
        if self._window is None:
            return None
        matches = self._window.find_correspondences(observations)
        localization = localize_frame(self._window, observations, matches, self._sensor, self.settings.min_inliers)
        if localization is None and self._candidate:  # after a sudden change, only the latest frame may share points
            self._promote_candidate()
            return self._track_frame(observations)
        return localization

    def _promote_candidate(self) -> Keyframe:
        assert self._window is not None and self._candidate is not None
        (keyframe, inliers), self._candidate = self._candidate, None
        self._sensor = self._window.add_keyframe(keyframe, inliers, self._sensor)
        self._recent_keyframes.append(keyframe)
        return keyframe

    def _recover_tracking(self, observations: Observations) -> Localization | None:
        """Match descriptors against recent keyframes, and restart the window from the first that gives a pose."""
        if not self._has_enough_points(observations):
            return None
        min_inliers = RECOVERY_INLIER_FACTOR * self.settings.min_inliers
        for keyframe in self._select_recovery_keyframes(observations.features):
            matches = self._match_keyframe(keyframe, observations)
            window = KeyframeWindow(keyframe, self.settings.window_size, self._sensor)
            if localization := localize_frame(window, observations, matches, self._sensor, min_inliers):
                self._window, self._recovery_attempt = window, 0
                return localization
        return None

    def _select_recovery_keyframes(self, features: Features) -> list[Keyframe]:
        """Return the newest comparable keyframe, and older ones in rotation."""
        keyframes = [k for k in reversed(self._recent_keyframes) if _are_comparable(k.observations.features, features)]
        older = deque(keyframes[1:])
        older.rotate(-self._recovery_attempt * OLDER_KEYFRAMES_PER_FRAME)
        self._recovery_attempt += 1
        return keyframes[:1] + list(older)[:OLDER_KEYFRAMES_PER_FRAME]

    def _match_keyframe(self, keyframe: Keyframe, observations: Observations) -> Correspondences:
        """Return correspondences for a new window of `keyframe`, whose landmarks are its keypoints with depth."""
        earlier, current = Matcher(self.camera).match(keyframe.observations.features, observations.features).T
        has_depth = keyframe.observations.has_depth
        is_usable = has_depth[earlier] & (observations.measurements[current, IMAGE_WEIGHT] > 0)
        return Correspondences((np.cumsum(has_depth) - 1)[earlier[is_usable]], current[is_usable])

    def _accept_pose(
        self, observations: Observations, localization: Localization, time_step: float, force_keyframe: bool
    ) -> OdometryEstimate:
        assert self._window is not None
        self._has_tracked = True
        self._sensor = self._sensor.adapt_noise(
            localization.image_errors, localization.depth_errors, observations.is_stereo
        )
        pose, covariance = localization.pose, _propagate_covariance(self._window.keyframes[-1], localization)
        is_keyframe = False
        if np.count_nonzero(observations.has_depth) >= self.settings.min_inliers:
            self._candidate = _make_keyframe(observations, pose.copy(), covariance.copy()), localization.inliers
            is_keyframe = force_keyframe or self._needs_keyframe(self._window, observations, localization)
        if is_keyframe:
            pose = self._promote_candidate().pose.copy()
        velocity = velocity_covariance = None
        if self._previous_pose is not None and time_step > 0:
            motion = compute_motion(self._previous_pose, pose)
            velocity = motion / time_step
            velocity_covariance = compute_motion_covariance(motion, localization.information) / time_step**2
        return OdometryEstimate(pose, covariance, velocity, velocity_covariance, len(localization.inliers), is_keyframe)

    def _needs_keyframe(self, window: KeyframeWindow, observations: Observations, localization: Localization) -> bool:
        inlier_count, point_count = len(localization.inliers), np.count_nonzero(observations.has_depth)
        if inlier_count < min(SAFE_INLIER_FACTOR * self.settings.min_inliers, point_count / 2):
            return True
        distance, angle = measure_motion(compute_motion(window.keyframes[-1].pose, localization.pose))
        parallax = distance * observations.measurements[:, INVERSE_DEPTH].sum() / point_count
        if inlier_count >= self.settings.keyframe_ratio * window.visible_count:
            return bool(parallax > MAX_PARALLAX)
        return bool((angle + parallax) * self.camera.focal > MIN_KEYFRAME_MOTION * observations.features.pixel_scale)


def _make_keyframe(observations: Observations, pose: Matrix, covariance: Matrix) -> Keyframe:
    """Copy the features, whose arrays the caller may reuse."""
    features = observations.features
    features = replace(features, keypoints=features.keypoints.copy(), descriptors=features.descriptors.copy())
    return Keyframe(replace(observations, features=features), pose, covariance)


def _are_comparable(first: Features, second: Features) -> bool:
    keys = {(f.descriptor_space, f.descriptors.shape[1], f.image_size) for f in (first, second)}
    return len(keys) == 1 and first.descriptors.shape[1] > 0


def _propagate_covariance(reference: Keyframe, localization: Localization) -> Matrix:
    """Add the covariance of the motion since `reference` to that of `reference` (Smith and Cheeseman, IJRR 1986)."""
    pose = localization.pose
    motion_covariance = compute_motion_covariance(compute_motion(reference.pose, pose), localization.information)
    inherited = transform_covariance(reference.covariance, np.eye(3), pose[:3, 3] - reference.pose[:3, 3])
    return inherited + transform_covariance(motion_covariance, pose[:3, :3], np.zeros(3))


def compile_odometry_kernels() -> None:
    """Compile the kernels now, so that the first frames do not wait for them."""
    count, rng = 64, np.random.default_rng(0)
    positions, ids = rng.uniform([-1, -1, 2], [1, 1, 4], (count, 3)).astype(np.float32), np.arange(count)
    pixels, zeros = positions[:, :2] / positions[:, 2:] * 400, np.zeros(count, np.float32)
    features, points = Features(pixels, zeros, pixels[:, :0]), Points(positions, zeros, ids, ids, pixels, ids)
    odometry = Odometry(Camera(np.diag([400.0, 400, 1])))
    for _ in range(2):
        odometry(features, Tracks(pixels, pixels, ids, ids, ids, ids, count), points)
