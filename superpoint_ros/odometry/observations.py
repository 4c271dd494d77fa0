"""One frame's keypoints as measurements for bundle adjustment."""

from dataclasses import dataclass

import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import NO_INDEX, Indices, Mask, Matrix, Points, Tracks
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.camera import FISHEYE_MODEL, Camera
from superpoint_ros.odometry.kernels import DEPTH_WEIGHT, fill_measurements


@dataclass(frozen=True, eq=False)
class Observations:
    """One row for each keypoint of a frame.

    Attributes:
        features: The keypoints and descriptors.
        track_ids: [N], or -1 where unknown.
        measurements: [N, 5]: x/z, y/z, 1/z, then the factors that convert the first two and the third to pixels. A
            factor is 0 where the value is unknown.
        has_depth: [N].
        is_stereo: Whether the depths are from stereo matches.
    """

    features: Features
    track_ids: Indices
    measurements: Matrix
    has_depth: Mask
    is_stereo: bool


def make_observations(camera: Camera, features: Features, tracks: Tracks, points: Points | None) -> Observations:
    """Combine one frame's results. Raises InputError if `tracks` or `points` belong to other features."""
    points = Points.make_empty() if points is None else points
    for name, indices in (("tracks", tracks.indices), ("points", points.left_indices)):
        if len(indices) and not 0 <= indices.min() <= indices.max() < len(features):
            raise InputError(f"{name} index keypoints {indices.min()} to {indices.max()}, of only {len(features)}")
    if not len(points.points) == len(points.disparities) == len(points.left_indices):
        raise InputError("the points, disparities and left_indices of points differ in length")
    track_ids = _collect_track_ids(features, tracks, points)
    measurements = _make_measurements(camera, features, tracks, points)
    return Observations(
        features, track_ids, measurements, measurements[:, DEPTH_WEIGHT] > 0, bool(points.disparities.any())
    )


def _collect_track_ids(features: Features, tracks: Tracks, points: Points) -> Indices:
    """Use only the ids that the `tracks` and `points` topics carry, so that the node gives the same result."""
    track_ids = np.full(len(features), NO_INDEX)
    track_ids[points.left_indices] = (
        tracks.keypoint_ids[points.left_indices] if len(tracks.keypoint_ids) else points.ids
    )
    track_ids[tracks.indices] = tracks.ids
    return track_ids


def _make_measurements(camera: Camera, features: Features, tracks: Tracks, points: Points) -> Matrix:
    """A 3-D point already gives its keypoint's direction, so only the other tracks need undistorting."""
    measurements = np.zeros((len(features), 5))

    def fill_rows(rows: Indices, vectors: Matrix, disparities: Matrix) -> None:
        arrays = np.array(rows, np.intp), np.array(vectors, float, order="C"), np.array(disparities, float)
        fill_measurements(
            *arrays, camera.focal, float(features.pixel_scale), camera.model == FISHEYE_MODEL, measurements
        )

    fill_rows(points.left_indices, points.points, points.disparities)
    rows = tracks.indices[measurements[:, DEPTH_WEIGHT][tracks.indices] == 0]
    fill_rows(rows, camera.compute_rays(features.keypoints.take(rows, axis=0)), np.empty(0))
    return measurements
