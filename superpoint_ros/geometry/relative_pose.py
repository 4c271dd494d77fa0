"""Relative pose of two calibrated views."""

import cv2
import numpy as np

from superpoint_ros.datatypes import Matrix
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.geometry.pose import make_pose
from superpoint_ros.geometry.two_view import MIN_RAY_Z, fit_essential_matrix

MAX_DEPTH = 1e6  # baselines; OpenCV's default of 50 would discard the points of a short step


def project_to_image_plane(camera: Camera, pixels0: Matrix, pixels1: Matrix) -> tuple[Matrix, Matrix]:
    """Convert matched [N, 2] pixels to normalized coordinates, and drop the matches far off the optical axis."""
    rays0, rays1 = camera.compute_rays(pixels0), camera.compute_rays(pixels1)
    is_forward = (rays0[:, 2] > MIN_RAY_Z) & (rays1[:, 2] > MIN_RAY_Z)
    return rays0[is_forward, :2] / rays0[is_forward, 2:], rays1[is_forward, :2] / rays1[is_forward, 2:]


def estimate_motion(points0: Matrix, points1: Matrix, focal: float) -> Matrix | None:
    """Return the 4×4 pose from the first camera's frame to the second's, with a unit translation, or None.

    `points0` and `points1` are [N, 2] normalized coordinates. Inliers lie within one pixel at `focal`.
    """
    essential, inliers = fit_essential_matrix(points0, points1, 1 / focal, is_accurate=True)
    if inliers is None:
        return None
    return make_pose(
        *cv2.recoverPose(essential, points0, points1, np.eye(3), distanceThresh=MAX_DEPTH, mask=inliers)[1:3]
    )
