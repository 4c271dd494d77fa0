"""Piecewise affine image motion, from matches.

Verification by local affine models follows Cavalli et al., "Handcrafted outlier detection revisited", ECCV 2020.
"""

import numpy as np

from superpoint_ros.datatypes import Floats, Indices, Mask
from superpoint_ros.matching.grid import PointGrid
from superpoint_ros.matching.kernels import local_motion

CONSENSUS_NEIGHBORS = 16
MIN_CONSENSUS = 4
AFFINE_NEIGHBORS = 8
MAX_RADIUS = 60.0
RADIUS_DOUBLING_DISTANCE = 80.0  # pixels from the nearest match


def find_consensus(points0: Floats, points1: Floats) -> Mask:
    """Return which of the matches from [N, 2] `points0` to `points1` move like several of their neighbors."""
    counts = np.zeros(len(points0), np.intp)
    if len(points0) > MIN_CONSENSUS:
        neighbors = PointGrid(points0, 2.5).find_neighbors(CONSENSUS_NEIGHBORS + 1)
        scratch = np.empty((5, CONSENSUS_NEIGHBORS), np.float32)
        local_motion.count_consistent_neighbors(points0, points1, neighbors, scratch, counts)
    return counts >= MIN_CONSENSUS


class MotionField:
    """An affine map around each of the matches from [N, 2] `points0` to `points1`, N > 1.

    Attributes:
        errors: [N] each match's distance from what its neighbors predict, in pixels.
        inliers: [N] whether that distance is small, compared with the neighbors' own residuals.
    """

    def __init__(self, points0: Floats, points1: Floats) -> None:
        self._grid = PointGrid(points0, 1.5)
        # The local models are regularized towards one global affine map, so they fit only the residual flow.
        self._linear, flows = np.empty((2, 2), np.float32), np.empty_like(points0)
        local_motion.remove_linear_motion(points0, points1, self._linear, flows)
        neighbors = self._grid.find_neighbors(AFFINE_NEIGHBORS + 1)
        self._models, spreads = np.empty((len(points0), 2, 3), np.float32), np.empty(len(points0), np.float32)
        local_motion.fit_local_affines(points0, flows, neighbors, np.empty(neighbors.shape[1]), self._models, spreads)
        self.errors, self._radii = np.empty((2, len(points0)), np.float32)
        self.inliers: Mask = np.empty(len(points0), bool)
        local_motion.assess_matches(flows, self._models, spreads, self.errors, self.inliers, self._radii)

    def predict(self, points: Floats, skipped: Indices | None = None) -> tuple[Floats, Floats]:
        """Return the positions to which [M, 2] `points` move, and the [M] radii within which they are expected.

        The points at the indices `skipped` keep their position, and get the radius 0.
        """
        positions, radii = points.copy(), np.ones(len(points), np.float32)
        if skipped is not None:
            radii[skipped] = 0
        field = self._linear, self._models, self._radii
        local_motion.predict_positions(
            self._grid.arrays, field, (RADIUS_DOUBLING_DISTANCE, MAX_RADIUS), positions, radii
        )
        return positions, radii


def fit_robust_field(points0: Floats, points1: Floats) -> MotionField:
    """Fit a field to the matches that agree with their neighbors. One false seed would misdirect a whole region."""
    field = MotionField(points0, points1)
    if MIN_CONSENSUS < np.count_nonzero(field.inliers) < len(points0):
        return MotionField(points0[field.inliers], points1[field.inliers])
    return field
