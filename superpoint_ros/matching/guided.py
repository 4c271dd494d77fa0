"""Guided matching: known matches predict where each other keypoint lies, and the search is confined to there."""

from dataclasses import dataclass

import numpy as np

from superpoint_ros.datatypes import Floats
from superpoint_ros.geometry.two_view import TRANSFER_TOLERANCE, TwoViewModel
from superpoint_ros.matching.base import NO_MATCHES, Matches, View
from superpoint_ros.matching.kernels.window_search import search_windows
from superpoint_ros.matching.nearest_neighbor import find_two_nearest

# Descriptor distances (1 - cosine) are relative to those of the image pair, so that they suit any model.
MAX_DISTANCE_FRACTION = 0.6  # of the way from a typical seed's distance to that of unrelated keypoints
EDGE_COST = 0.1  # times the distance of unrelated keypoints: the cost of lying at the edge of the window
DISTINCT_RADIUS = 64.0
DISTINCT_DISTANCE_FRACTION = 0.08
DISTINCT_RATIO = 0.7
DISTINCT_TWIN_FACTOR = 1.5  # without a prediction to rely on, a twin anywhere in the image rules a match out
TWIN_CANDIDATE_COUNT = 2048


@dataclass(frozen=True, eq=False)
class Windows:
    """Where to search for each source keypoint.

    Attributes:
        centers: [N, 2] predicted points.
        radii: [N] radii around them. 0 skips the keypoint.
        model: An epipolar model that matches must also fit, or None.
    """

    centers: Floats
    radii: Floats
    model: TwoViewModel | None = None

    @classmethod
    def from_homography(cls, model: TwoViewModel, points: Floats) -> "Windows":
        """Return the windows in which [N, 2] `points` have inliers of a planar `model`."""
        radii = np.full(len(points), TRANSFER_TOLERANCE * model.max_error, np.float32)
        return cls(np.nan_to_num(model.transfer_points(points), nan=1e9), radii)


class WindowMatcher:
    """Mutual nearest neighbors with a `ratio` test, among the keypoints of `target` that lie in a window.

    The `seeds` between the two views set the scale of descriptor distances.
    """

    def __init__(self, target: View, seeds: Matches, ratio: float) -> None:
        self._target, self._ratio = target, ratio
        self._typical_distance = 1 - float(seeds.cosines.sum()) / len(seeds)

    def match(self, source: View, windows: Windows, known: Matches = NO_MATCHES) -> Matches:
        """Return the `known` matches, followed by those of the other keypoints of `source` within their windows."""
        return self._search(source, windows, known, MAX_DISTANCE_FRACTION, self._ratio)

    def add_distinct_matches(self, source: View, known: Matches, centers: Floats, model: TwoViewModel) -> Matches:
        """Extend `known` by keypoints that move unlike their neighbors, as those of a thin, near object do.

        Such a match may lie far from its prediction in `centers`, which may cover only the first keypoints. It must fit
        an epipolar `model`, be about as similar as a typical seed, and pass a strict ratio test.
        """
        if model.is_planar:
            return known
        windows = Windows(centers, np.full(len(centers), DISTINCT_RADIUS, np.float32), model)
        matches = self._search(source, windows, known, DISTINCT_DISTANCE_FRACTION, min(self._ratio, DISTINCT_RATIO))
        if len(matches) == len(known):
            return matches
        queries = source.descriptors.take(matches.sources[len(known) :], 0)
        second = find_two_nearest(self._target.descriptors[:TWIN_CANDIDATE_COUNT], queries)[2]
        is_unique = np.ones(len(matches), bool)
        is_unique[len(known) :] = second < 1 - DISTINCT_TWIN_FACTOR * self._target.twin_distance
        return matches[is_unique]

    def _search(
        self, source: View, windows: Windows, known: Matches, distance_fraction: float, ratio: float
    ) -> Matches:
        target, model, typical = self._target, windows.model, self._typical_distance
        if model:
            lines, rays = (
                model.compute_lines(source.points[: len(windows.radii)]),
                model.projection.compute_rays(target.grid.sorted_points),
            )
        else:
            lines, rays = np.zeros((len(source), 3), np.float32), np.zeros((len(target), 3), np.float32)
        excess = distance_fraction * (target.unrelated_distance - typical)
        limits = typical, excess, EDGE_COST * target.unrelated_distance, target.twin_distance, float(ratio)
        source_count, target_count, count = len(source), len(target), len(known)
        (sources, targets), cosines = np.empty((2, target_count), np.intp), np.empty(target_count, np.float32)
        sources[:count], targets[:count], cosines[:count] = known.sources, known.targets, known.cosines
        scratch = (
            np.empty(source_count, np.intp),
            np.empty((2, target_count + 1), np.intp),
            np.empty(source_count, np.float32),
            np.empty(target_count, np.float32),
        )
        count = search_windows(
            (source.descriptors, windows.centers, windows.radii, lines),
            (target.descriptors, rays),
            target.grid.arrays,
            limits,
            (sources, targets, cosines),
            count,
            scratch,
        )
        return Matches(sources[:count], targets[:count], cosines[:count])
