"""3-D points from a depth image that is registered to the camera."""

import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import NO_INDEX, Floats, Indices, Mask, Points
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.camera import Camera

WINDOW_OFFSETS = np.arange(-2, 3)  # a keypoint within two pixels of an edge may belong to either surface
MAX_CURVATURE = 0.04  # second difference of inverse depth, relative to its value; 0 on a plane of any slope
MAX_STEP = 0.125  # first difference from the center, relative; rejects edges that the sensor smoothed
MAX_UNPAIRED_STEP = 0.06  # the same, where the opposite pixel is a hole and so gives no second difference
MIN_VALID_PIXELS = 16  # of 25; a keypoint on the rim of a larger hole, which may hide an edge, has at most 15
MIN_RAY_Z = 0.05


def back_project_depth(features: Features, depth: Floats, camera: Camera) -> Points:
    """Return a 3-D point for each keypoint that is not on a hole or a depth edge.

    Args:
        features: The image's keypoints.
        depth: [H, W] meters along the optical axis, registered to the image. Holes are NaN, infinite or not positive.
        camera: The image's calibration.
    """
    height, width = depth.shape
    if features.image_size not in (None, (width, height)):
        raise InputError(f"depth is not registered: its size is {(width, height)}, the image's {features.image_size}")
    camera.check_size(width, height)
    keypoints = np.asarray(features.keypoints, np.float32)
    nearest = np.rint(keypoints).astype(np.intp)
    windows = _sample_inverse_depth(depth, nearest[:, 0], nearest[:, 1])
    indices = np.flatnonzero(_find_continuous_windows(windows) & ((nearest >= 0) & (nearest < (width, height))).all(1))
    rays = camera.compute_rays(keypoints[indices])
    indices, rays = indices[rays[:, 2] > MIN_RAY_Z], rays[rays[:, 2] > MIN_RAY_Z]
    # Inverse depth is affine in the pixel position on a plane, so it is the quantity to interpolate.
    x_weights, y_weights = np.maximum(
        1 - np.abs((keypoints - nearest)[indices].T[:, None] - WINDOW_OFFSETS[1:-1, None]), 0
    )
    samples = windows[1:-1, 1:-1, indices]
    weights = y_weights[:, None] * x_weights * np.isfinite(samples)
    inverse_depths = (np.nan_to_num(samples) * weights).sum((0, 1)) / weights.sum((0, 1))
    points = (rays / (rays[:, 2] * inverse_depths)[:, None]).astype(np.float32)
    absent = np.full(len(indices), NO_INDEX)
    return Points(points, np.zeros(len(indices), np.float32), indices, absent, keypoints[indices], absent)


def _sample_inverse_depth(depth: Floats, x: Indices, y: Indices) -> Floats:
    """Return [5, 5, N] windows of inverse depth, with NaN in holes."""
    rows = np.clip(y + WINDOW_OFFSETS[:, None, None], 0, depth.shape[0] - 1)
    columns = np.clip(x + WINDOW_OFFSETS[:, None], 0, depth.shape[1] - 1)
    windows = depth.take(rows * depth.shape[1] + columns)
    return np.reciprocal(np.where((windows > 0) & (windows < np.inf), windows, np.float32(np.nan)))


def _find_continuous_windows(windows: Floats) -> Mask:
    """Require depth at the center and in most of the window, and no edge. Reprojected depth has many small holes."""
    center = windows[2, 2]
    differences = (windows - center) / center
    curvatures = np.abs(differences + differences[::-1, ::-1])
    is_edge = (curvatures > MAX_CURVATURE) | (
        np.abs(differences) > np.where(np.isnan(curvatures), MAX_UNPAIRED_STEP, MAX_STEP)
    )
    return (np.isfinite(differences).sum((0, 1)) >= MIN_VALID_PIXELS) & ~is_edge.any((0, 1))
