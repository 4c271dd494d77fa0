"""Monocular accuracy against ground-truth poses: relative pose, and an odometry that is given its scale."""

import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import Matrix, Tracks
from superpoint_ros.evaluation.metrics import (
    Result,
    compute_angle_degrees,
    compute_error_auc,
    compute_error_curve,
    compute_rms_distance,
    compute_rotation_degrees,
    iter_permutations,
    match_mutual_neighbors,
)
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.geometry.pose import invert_pose, make_pose
from superpoint_ros.geometry.relative_pose import estimate_motion, project_to_image_plane
from superpoint_ros.geometry.trajectory import Trajectory

FRAME_GAPS = (4, 10, 20)
PAIRS_PER_GAP = 30
MIN_BASELINE = 0.1  # meters; a shorter one has no direction to estimate
MAX_VIEW_ANGLE = 45  # degrees between the optical axes; beyond it the views barely overlap
MAX_POSE_ERROR = 20  # degrees


class RelativePoseEvaluator:
    """Scores the pose from mutual nearest neighbors, on pairs that are spread evenly over `frame_count` frames."""

    def __init__(self, camera: Camera, frame_count: int) -> None:
        self._camera = camera
        self._strides = {gap: 2 * max((frame_count - gap + 1) // 2 // PAIRS_PER_GAP, 1) for gap in FRAME_GAPS}
        self._history: dict[int, tuple[Features, Matrix]] = {}
        self._errors: list[float] = []

    def add_frame(self, index: int, features: Features, true_pose: Matrix) -> None:
        """Score the pairs that end at frame `index`. `true_pose` is 4×4, from the camera to the world."""
        for gap, stride in self._strides.items():
            if (index - gap) % stride == 0 and index - gap in self._history:
                earlier_features, earlier_pose = self._history[index - gap]
                self._score_pair(earlier_features, features, np.linalg.inv(true_pose) @ earlier_pose)
        self._history = {number: entry for number, entry in self._history.items() if number > index - max(FRAME_GAPS)}
        self._history[index] = features, true_pose

    def update_result(self, result: Result) -> None:
        """Add `pose` and its curve."""
        result.metrics["pose"] = compute_error_auc(self._errors, MAX_POSE_ERROR)
        if self._errors:
            result.curves["pose_error"] = compute_error_curve(self._errors, MAX_POSE_ERROR)

    def _score_pair(self, features0: Features, features1: Features, true_motion: Matrix) -> None:
        baseline, view_angle = np.linalg.norm(true_motion[:3, 3]), compute_angle_degrees(true_motion[2, 2])
        if baseline >= MIN_BASELINE and view_angle <= MAX_VIEW_ANGLE:
            points = project_to_image_plane(self._camera, *match_mutual_neighbors(features0, features1))
            for points0, points1 in iter_permutations(*points):
                self._errors.append(
                    _compute_pose_error(estimate_motion(points0, points1, self._camera.focal), true_motion)
                )


class ScaledOdometryEvaluator:
    """Chains frame-to-frame motions. Its first pose and the length of every step are taken from the ground truth."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._stamps: list[int] = []
        self._poses: list[Matrix] = []
        self._true_poses: list[Matrix] = []
        self._latest_index = self._failure_count = 0

    def add_frame(self, index: int, stamp: int, tracks: Tracks, true_pose: Matrix) -> None:
        """Extend the trajectory. `index` counts the tracked frames, and `stamp` is in nanoseconds."""
        pose = true_pose
        if self._poses and index == self._latest_index + 1:
            step_length = float(np.linalg.norm(true_pose[:3, 3] - self._true_poses[-1][:3, 3]))
            pose = self._poses[-1] @ self._estimate_step(tracks, step_length)
        elif self._poses:  # the frames between have no ground truth, and so no scale
            pose = self._poses[-1] @ invert_pose(self._true_poses[-1]) @ true_pose
        self._latest_index = index
        self._stamps.append(stamp)
        self._poses.append(pose)
        self._true_poses.append(true_pose)

    def update_result(self, result: Result) -> None:
        """Add `odometry_rmse_m`, `odometry_failures` and the trajectory."""
        if not self._poses:
            return
        result.trajectory = Trajectory(self._stamps, np.array(self._poses))
        positions, true_positions = result.trajectory.poses[:, :3, 3], np.array(self._true_poses)[:, :3, 3]
        result.metrics["odometry_rmse_m"] = compute_rms_distance(positions, true_positions)
        result.metrics["odometry_failures"] = self._failure_count
        result.add_paths(positions, true_positions)

    def _estimate_step(self, tracks: Tracks, length: float) -> Matrix:
        is_consecutive = tracks.gaps == 1
        points = project_to_image_plane(self._camera, tracks.previous[is_consecutive], tracks.positions[is_consecutive])
        motion = estimate_motion(*points, self._camera.focal)
        if motion is None:
            self._failure_count += 1
            return np.eye(4)
        rotation, direction = motion[:3, :3], motion[:3, 3]
        if compute_rotation_degrees(rotation) > 90:  # without parallax, the twisted pair fits too
            rotation = (2 * np.outer(direction, direction) - np.eye(3)) @ rotation
        return invert_pose(make_pose(rotation, direction * length))


def _compute_pose_error(motion: Matrix | None, true_motion: Matrix) -> float:
    """Return the larger of the errors of the rotation and of the translation's direction, in degrees."""
    if motion is None:
        return np.inf
    cosine = float(abs(motion[:3, 3] @ true_motion[:3, 3]) / np.linalg.norm(true_motion[:3, 3]))
    return max(compute_rotation_degrees(motion[:3, :3].T @ true_motion[:3, :3]), compute_angle_degrees(cosine))
