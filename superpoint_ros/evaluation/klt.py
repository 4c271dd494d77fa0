"""The KLT baseline: Shi-Tomasi corners and pyramidal Lucas-Kanade flow, as in most visual-inertial front ends.

See Shi and Tomasi, Good Features to Track, CVPR 1994, and Qin et al., VINS-Mono, IEEE T-RO 2018, section IV-A.
"""

import math
from dataclasses import asdict, replace

import cv2
import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import Floats, Indices, Mask, Points, Tracks
from superpoint_ros.geometry.ray_projection import RayProjection
from superpoint_ros.geometry.two_view import TwoViewEstimator
from superpoint_ros.images import GrayImage, to_8bit
from superpoint_ros.io.sources.loading import LoadedFrame
from superpoint_ros.io.writers.base import FrameResult
from superpoint_ros.matching.depth import back_project_depth
from superpoint_ros.matching.stereo import StereoMatcher
from superpoint_ros.offline.stages import RigCalibration
from superpoint_ros.settings.matcher import MatcherSettings

MAX_ROUND_TRIP_ERROR = 0.5  # pixels, of the forward-backward check
MIN_VERIFIED_TRACKS = 15
CORNER_QUALITY = 0.01
SPACING_FACTOR = 0.61  # of the side of one corner's share of the image: 30 pixels for 150 corners at 752×480


class KltTracker:
    """Keeps up to `corner_count` evenly spaced corners. It verifies tracks with the same estimator as our matcher."""

    def __init__(self, calibration: RigCalibration, corner_count: int, settings: MatcherSettings) -> None:
        self._camera = calibration.camera
        self._stereo = StereoMatcher(*calibration.stereo, **asdict(settings)) if calibration.stereo else None
        self._estimator = TwoViewEstimator(RayProjection(calibration.camera), settings.max_error)
        self._corner_count = corner_count
        self._image: GrayImage = np.empty((0, 0), np.uint8)
        self._corners: Floats = np.empty((0, 2), np.float32)  # oldest first
        self._ids: Indices = np.empty(0, np.intp)
        self._ages: Indices = np.empty(0, np.intp)
        self._next_id = 0

    def __call__(self, loaded: LoadedFrame) -> FrameResult:
        """Return the frame's corners as Features without descriptors, with their tracks and 3-D points."""
        image = to_8bit(loaded.image)
        size = image.shape[1], image.shape[0]
        if self._camera:
            self._camera.check_size(*size)
        positions, is_found = _compute_flow(self._image, image, self._corners)
        rows = self._verify_flow(positions, np.flatnonzero(is_found))
        rows, new_corners = self._replenish_corners(image, positions, rows)
        tracks = self._update_state(image, positions, rows, new_corners, int(is_found.sum()))
        count = len(self._corners)
        features = Features(
            self._corners, np.ones(count, np.float32), np.empty((count, 0), np.float32), image_size=size
        )
        points = self._compute_points(features, loaded)
        if points is not None:
            points = replace(points, ids=self._ids[points.left_indices])
        return FrameResult(loaded, features, tracks=tracks, points=points)

    def _verify_flow(self, positions: Floats, rows: Indices) -> Indices:
        """Return the `rows` that fit one epipolar geometry, or all of them if none can be fitted, as at rest."""
        if len(rows) < MIN_VERIFIED_TRACKS:
            return rows
        points = [self._estimator.projection.project_pixels(pixels[rows]) for pixels in (self._corners, positions)]
        model = self._estimator.estimate_epipolar(*points)
        return rows[model.find_inliers(*points)] if np.isfinite(model.matrix).all() else rows

    def _replenish_corners(self, image: GrayImage, positions: Floats, rows: Indices) -> tuple[Indices, Floats]:
        """Return the `rows` that are not too near an older track, and new corners for the free area."""
        spacing = max(round(SPACING_FACTOR * math.sqrt(image.size / self._corner_count)), 1)
        free_area, kept_rows = np.full(image.shape, 255, np.uint8), []
        for row, (x, y) in zip(rows.tolist(), positions[rows].astype(int).tolist(), strict=True):
            if free_area[y, x]:
                cv2.circle(free_area, (x, y), spacing, 0, -1)
                kept_rows.append(row)
        corners = None
        if missing_count := self._corner_count - len(kept_rows):
            corners = cv2.goodFeaturesToTrack(image, missing_count, CORNER_QUALITY, spacing, mask=free_area)
        return np.array(kept_rows, np.intp), np.array([] if corners is None else corners, np.float32).reshape(-1, 2)

    def _update_state(
        self, image: GrayImage, positions: Floats, rows: Indices, new_corners: Floats, candidate_count: int
    ) -> Tracks:
        ids, ages, previous = self._ids[rows], self._ages[rows] + 1, self._corners[rows]
        self._image, self._corners = image, np.concatenate([positions[rows], new_corners])
        self._ids = np.concatenate([ids, self._next_id + np.arange(len(new_corners))])
        self._ages = np.concatenate([ages, np.zeros(len(new_corners), np.intp)])
        self._next_id += len(new_corners)
        indices, gaps = np.arange(len(rows)), np.ones(len(rows), np.intp)
        return Tracks(positions[rows], previous, indices, ids, ages, gaps, candidate_count, keypoint_ids=self._ids)

    def _compute_points(self, features: Features, loaded: LoadedFrame) -> Points | None:
        if self._camera and loaded.depth is not None:
            return back_project_depth(features, loaded.depth, self._camera)
        if self._stereo is None or loaded.right_image is None:
            return None
        right_positions, is_found = _compute_flow(self._image, to_8bit(loaded.right_image), self._corners)
        rows = np.flatnonzero(is_found)
        points = self._stereo.triangulate(self._corners[rows], right_positions[rows])
        return replace(points, left_indices=rows[points.left_indices])


def _compute_flow(image0: GrayImage, image1: GrayImage, points: Floats) -> tuple[Floats, Mask]:
    """Return where [N, 2] `points` moved, and which of them flow back to their start and stay in the image."""
    if not len(points) or image0.shape != image1.shape:
        return points, np.zeros(len(points), bool)
    forward, is_found, _ = cv2.calcOpticalFlowPyrLK(image0, image1, points, None)
    backward, is_found_back, _ = cv2.calcOpticalFlowPyrLK(image1, image0, forward, None)
    is_valid = np.logical_and(is_found, is_found_back).ravel()
    is_valid &= np.linalg.norm(backward - points, axis=1) < MAX_ROUND_TRIP_ERROR
    is_valid &= ((forward >= 1) & (forward < np.array(image1.shape[::-1]) - 1)).all(1)
    return np.asarray(forward, np.float32), is_valid
