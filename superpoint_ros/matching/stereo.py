"""Matches between the images of a stereo pair, and their 3-D points."""

import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import NO_INDEX, Floats, Indices, Matrix, Points
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.geometry.ray_projection import RayProjection
from superpoint_ros.geometry.stereo_rig import MIN_CONSISTENT_RATIO, MIN_DISPARITY, StereoRig
from superpoint_ros.geometry.two_view import TwoViewModel
from superpoint_ros.matching.base import NO_MATCHES, Matches, View, make_projection
from superpoint_ros.matching.guided import WindowMatcher, Windows
from superpoint_ros.matching.motion_field import MotionField, fit_robust_field
from superpoint_ros.matching.nearest_neighbor import check_comparable, normalize_descriptors, single_threaded_blas
from superpoint_ros.matching.pair_matcher import MIN_CONFIRMED_SEEDS, MIN_SEEDS
from superpoint_ros.matching.seeds import SeedMatcher
from superpoint_ros.settings.matcher import MatcherSettings
from superpoint_ros.steerers import get_steerers

RECTIFIED_ESSENTIAL = np.array([[0.0, 0, 0], [0, 0, -1], [0, 1, 0]])  # of a translation along x
MIN_CHECKED_MATCHES = 20  # fewer locally consistent matches can be chance, and prove nothing about the calibration
MAX_CHECKED_ERROR = 10.0  # pixels between such a match and what its neighbors predict


class StereoMatcher:
    """`matcher(left_features, right_features)` returns the pair's 3-D Points. See docs/matching.md.

    Args:
        left: The first camera. In a vertical rig it is usually the upper one.
        right: The second camera.
        baseline: Meters between them. 0 takes it from their projection matrices.
        right_from_left: The 3×4 or 4×4 pose with `x_right = pose @ x_left`. It replaces `baseline` and the cameras'
            rectification.
        settings: Any of the matcher's settings in docs/parameters.md.
    """

    def __init__(
        self,
        left: Camera,
        right: Camera,
        baseline: float = 0,
        right_from_left: Matrix | None = None,
        **settings: object,
    ) -> None:
        self.settings = MatcherSettings().with_changes(settings)
        self._rig = StereoRig(left, right, baseline, right_from_left)

    def __call__(self, left: Features, right: Features) -> Points:
        """Match and triangulate one pair.

        Raises:
            InputError: The features come from different models, or the calibration disagrees with their image size or
                with their matches.
        """
        check_comparable(left, right)
        scales = [make_projection(*pair).pixel_scale for pair in zip((left, right), self._rig.cameras, strict=True)]
        projection = RayProjection(self._rig.cameras[0], max(scales))
        descriptors = normalize_descriptors(left), normalize_descriptors(right)
        with single_threaded_blas:
            rays = self._rig.compute_rays(0, left.keypoints), self._rig.compute_rays(1, right.keypoints)
            source, target = (View(projection.project_rays(rays[side]), descriptors[side]) for side in (0, 1))
            seed_matcher = SeedMatcher(self.settings.ratio, get_steerers(left))
            seeds = seed_matcher.match(source, target)
            self._check_calibration(seeds.matches, (left, right), rays, (source, target), max(scales))
            source = View(source.points, seed_matcher.steer(source.descriptors, seeds.rotation))
            matches = self._search_epipolar_lines(source, target, seeds.matches, projection)
            matched_rays = rays[0][matches.sources], rays[1][matches.targets]
            points, disparities, rows = self._triangulate_rays(*matched_rays, max(scales))
        indices, pixels = matches.sources[rows], np.asarray(left.keypoints, np.float32)
        return Points(
            points, disparities, indices, matches.targets[rows], pixels[indices], np.full(len(rows), NO_INDEX)
        )

    def triangulate(self, left_pixels: Matrix, right_pixels: Matrix) -> Points:
        """Triangulate [N, 2] pixels that are already matched, row by row. The result's indices are the valid rows."""
        rays = self._rig.compute_rays(0, left_pixels), self._rig.compute_rays(1, right_pixels)
        points, disparities, rows = self._triangulate_rays(*rays, 1)
        return Points(
            points, disparities, rows, rows, left_pixels[rows].astype(np.float32), np.full(len(rows), NO_INDEX)
        )

    def _triangulate_rays(self, left: Matrix, right: Matrix, pixel_scale: float) -> tuple[Floats, Floats, Indices]:
        return self._rig.triangulate(left, right, self.settings.max_error * pixel_scale, MIN_DISPARITY * pixel_scale)

    def _check_calibration(
        self,
        seeds: Matches,
        features: tuple[Features, Features],
        rays: tuple[Matrix, Matrix],
        views: tuple[View, View],
        pixel_scale: float,
    ) -> None:
        if len(seeds) >= MIN_CHECKED_MATCHES:
            seeds = seeds[MotionField(*seeds.get_points(*views)).errors < MAX_CHECKED_ERROR]
        if len(seeds) >= MIN_CHECKED_MATCHES:
            pixels = features[0].keypoints[seeds.sources], features[1].keypoints[seeds.targets]
            matched_rays = rays[0][seeds.sources], rays[1][seeds.targets]
            self._rig.check_calibration(pixels, matched_rays, self.settings.max_error * pixel_scale)

    def _search_epipolar_lines(self, source: View, target: View, seeds: Matches, projection: RayProjection) -> Matches:
        model = TwoViewModel(projection, RECTIFIED_ESSENTIAL, False, self.settings.max_error)
        anchors = seeds[model.find_inliers(*seeds.get_points(source, target))]
        if len(anchors) < max(MIN_SEEDS, MIN_CONSISTENT_RATIO * len(seeds)):
            return NO_MATCHES
        centers, radii = fit_robust_field(*anchors.get_points(source, target)).predict(source.points)
        windows = Windows(centers, radii, model)
        window_matcher = WindowMatcher(target, anchors, self.settings.ratio)
        matches = window_matcher.match(source, windows)
        if matches.count_shared(anchors, source) < MIN_CONFIRMED_SEEDS:
            return NO_MATCHES
        matches = matches[MotionField(*matches.get_points(source, target)).inliers]
        return window_matcher.add_distinct_matches(source, matches, centers, model)
