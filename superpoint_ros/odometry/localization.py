"""A frame's pose from its correspondences with the window's landmarks."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from superpoint_ros.datatypes import Matrix
from superpoint_ros.geometry.pose import make_pose
from superpoint_ros.odometry.bundle_adjustment import Landmarks, adjust_bundle
from superpoint_ros.odometry.estimate import invert_matrix
from superpoint_ros.odometry.kernels import DEPTH_WEIGHT, IMAGE_WEIGHT, sample_pnp_points
from superpoint_ros.odometry.observations import Observations
from superpoint_ros.odometry.sensor_model import SensorModel
from superpoint_ros.odometry.window import Correspondences, KeyframeWindow

RANSAC_POINTS = 48  # the refinement uses all points
RANSAC_THRESHOLD = 4.0  # pixels
RANSAC_ITERATIONS = 200
MIN_RANSAC_POINTS = 6
ITERATIONS = 3
OUTLIER_THRESHOLD = 3.0  # standard deviations
MIN_INLIER_RATIO = 0.25
NORMALIZED_CAMERA_MATRIX, NO_DISTORTION = np.eye(3), np.zeros(4)


@dataclass(frozen=True, eq=False)
class Localization:
    """A verified pose.

    Attributes:
        pose: [4, 4], camera to world.
        information: [6, 6] of the pose relative to the landmarks: translation and rotation, in the camera's frame.
        inliers: The correspondences that agree with the pose.
        image_errors: [N, 2] residuals of all correspondences, in standard deviations.
        depth_errors: [M] residuals of the inliers that have depth, in standard deviations.
    """

    pose: Matrix
    information: Matrix
    inliers: Correspondences
    image_errors: Matrix
    depth_errors: Matrix


def localize_frame(
    window: KeyframeWindow, observations: Observations, matches: Correspondences, sensor: SensorModel, min_inliers: int
) -> Localization | None:
    """Solve PnP by RANSAC, then refine with each landmark's uncertainty. Returns None below `min_inliers`."""
    if len(matches) < min_inliers:
        return None
    landmarks = window.landmarks.select(matches.landmark_indices)
    measurements = observations.measurements.take(matches.keypoint_indices, axis=0)
    pose = _solve_pnp(window, landmarks, measurements)
    if pose is None:
        return None
    landmarks.rows = np.arange(len(landmarks))[:, None]
    solution = adjust_bundle(
        pose[None], window.anchors, landmarks, measurements, sensor, fixed_count=0, iterations=ITERATIONS
    )
    is_inlier = ~solution.find_outliers(OUTLIER_THRESHOLD)[:, 0]
    if (
        np.count_nonzero(is_inlier) < max(min_inliers, MIN_INLIER_RATIO * len(matches))
        or not np.isfinite(solution.poses).all()
    ):
        return None
    return Localization(
        solution.poses[0],
        solution.pose_information,
        Correspondences(matches.landmark_indices[is_inlier], matches.keypoint_indices[is_inlier]),
        solution.errors[:, 0, :2],
        solution.errors[:, 0, 2][is_inlier & (measurements[:, DEPTH_WEIGHT] > 0)],
    )


def _solve_pnp(window: KeyframeWindow, landmarks: Landmarks, measurements: Matrix) -> Matrix | None:
    # OpenCV's RANSAC works in float32, so the points are given relative to the newest keyframe, not the world.
    reference = window.keyframes[-1].pose
    positions, projections = np.empty((RANSAC_POINTS, 3)), np.empty((RANSAC_POINTS, 2))
    transforms = invert_matrix(reference) @ window.anchors
    count = sample_pnp_points(
        transforms, landmarks.anchor_indices, landmarks.coordinates, measurements, positions, projections
    )
    if count < MIN_RANSAC_POINTS:
        return None
    is_solved, rotation, translation, _ = cv2.solvePnPRansac(
        positions[:count],
        projections[:count],
        NORMALIZED_CAMERA_MATRIX,
        NO_DISTORTION,
        iterationsCount=RANSAC_ITERATIONS,
        reprojectionError=RANSAC_THRESHOLD / float(measurements[:, IMAGE_WEIGHT].max()),
        flags=cv2.SOLVEPNP_AP3P,
    )
    if not (is_solved and math.isfinite(rotation.sum() + translation.sum())):
        return None
    return reference @ invert_matrix(make_pose(cv2.Rodrigues(rotation)[0], translation))
