"""Matching of two views: seeds, guided search, and local and global verification."""

from dataclasses import dataclass, replace

import numpy as np

from superpoint_ros.datatypes import Floats
from superpoint_ros.geometry.two_view import MIN_FIT_POINTS, TwoViewEstimator, TwoViewModel
from superpoint_ros.matching.base import Matches, View
from superpoint_ros.matching.guided import WindowMatcher, Windows
from superpoint_ros.matching.motion_field import MotionField, fit_robust_field

MIN_SEEDS = 6
MIN_MATCHES = 15  # any seven matches fit an epipolar geometry, and a few more do by chance
# A guided search finds plausible matches even between unrelated images. Only the seeds are independent evidence.
MIN_CONFIRMED_SEEDS = 12
CHANCE_MATCH_RATIO = 0.15  # of the keypoints, up to MAX_CHANCE_MATCHES: unrelated images can give this many
MAX_CHANCE_MATCHES = 32
PLANAR_INLIER_RATIO = 0.97  # of the epipolar inliers, which a homography must explain to be selected
MAX_SEARCH_ROUNDS = 4
MIN_GROWTH = 1.05  # the search repeats while a round multiplies the matches by this
PLANE_ROUNDS = 3
# If a track moves with its neighbors to within this many pixels, its epipolar error is shared, as that of a rolling
# shutter is, and may reach a multiple of max_error.
COHERENT_ERROR = 1.5
COHERENT_TOLERANCE = 2.0
SMALL_MOTION_FIT_POINTS = 112
COARSE_KEYPOINT_COUNT = 1024
LINE_TOLERANCE = 1.5  # times max_error, so that the search can correct the model
MIN_EPIPOLAR_INLIER_RATIO = 0.8  # below this, the epipolar fit may have failed for lack of parallax


@dataclass(frozen=True, eq=False)
class VerifiedMatches:
    """The result of a PairMatcher.

    Attributes:
        matches: The inliers of `model`.
        errors: [N] each match's distance from what its neighbors predict, in pixels.
        model: The two-view geometry.
        field: The motion of the matches.
        candidate_count: The number of matches before verification.
    """

    matches: Matches
    errors: Floats
    model: TwoViewModel
    field: MotionField
    candidate_count: int


class PairMatcher:
    """Extends the `seeds` between `source`, whose descriptors are already steered, and `target` to all keypoints."""

    def __init__(self, source: View, target: View, seeds: Matches, estimator: TwoViewEstimator, ratio: float) -> None:
        self._source, self._target, self._seeds, self._estimator = source, target, seeds, estimator
        self._ratio = ratio
        self.window_matcher = WindowMatcher(target, seeds, ratio)

    def match_small_motion(self) -> VerifiedMatches | None:
        """Search once. This suffices if the seeds cover the image, as between consecutive frames."""
        candidates = self.window_matcher.match(self._source, self._predict_windows(self._densify_seeds()))
        if len(candidates) < MIN_MATCHES:
            return None
        points = candidates.get_points(self._source, self._target)
        field = MotionField(*points)
        model = self._estimator.estimate_fundamental(*points, SMALL_MOTION_FIT_POINTS)
        tolerances = np.where(field.errors < COHERENT_ERROR, COHERENT_TOLERANCE, 1)
        rows = (field.inliers & (model.compute_errors(*points) < tolerances)).nonzero()[0]
        if len(rows) < MIN_EPIPOLAR_INLIER_RATIO * len(candidates):
            model = self._select_model(model, candidates[field.inliers])
            rows = (field.inliers & model.find_inliers(*points)).nonzero()[0]
        return self._confirm(VerifiedMatches(candidates[rows], field.errors[rows], model, field, len(candidates)))

    def match_wide_baseline(self) -> VerifiedMatches | None:
        """Alternate between the search and the verification, so that the matches spread from the seeds."""
        matches, model, estimator = self._densify_seeds(), None, self._estimator
        for round_index in range(MAX_SEARCH_ROUNDS):
            previous_count = len(matches)
            windows = self._predict_windows(matches, None if model is None or model.is_planar else model)
            candidates = self.window_matcher.match(self._source, windows)
            if len(candidates) < MIN_FIT_POINTS:
                return None
            field = self._fit_field(candidates)
            matches = candidates[field.inliers].merge(self._seeds, self._source, self._target)
            points = matches.get_points(self._source, self._target)
            epipolar = estimator.estimate_epipolar(*points)
            model = self._select_model(epipolar, matches)
            if round_index == 0 and not model.is_planar:
                estimator = estimator.estimate_distortion(*points)
                model = estimator.estimate_epipolar(*points) if estimator.projection.distortion else model
            matches = matches[model.find_inliers(*points)]
            if len(matches) < MIN_FIT_POINTS:
                return None
            if round_index and len(matches) < MIN_GROWTH * previous_count:
                break
        assert model is not None
        if model.is_planar:
            matches, model = self._match_plane(model)
        errors = np.full(len(self._source), np.inf, np.float32)
        errors[candidates.sources] = field.errors
        candidate_count = len(candidates) + int(np.isinf(errors[matches.sources]).sum())
        return self._confirm(VerifiedMatches(matches, errors[matches.sources], model, field, candidate_count))

    def _match_plane(self, model: TwoViewModel) -> tuple[Matches, TwoViewModel]:
        """A homography predicts every point, also far from the matches so far; each round extends the fit to them."""
        matches = self.window_matcher.match(self._source, Windows.from_homography(model, self._source.points))
        for _ in range(PLANE_ROUNDS):
            refitted = self._estimator.estimate_homography(*matches.get_points(self._source, self._target))
            found = self.window_matcher.match(self._source, Windows.from_homography(refitted, self._source.points))
            if len(found) <= len(matches):
                break
            matches, model = found, refitted
        return matches, model

    def _fit_field(self, matches: Matches) -> MotionField:
        return MotionField(*matches.get_points(self._source, self._target))

    def _predict_windows(self, anchors: Matches, model: TwoViewModel | None = None) -> Windows:
        fit = fit_robust_field if anchors is self._seeds else MotionField
        centers, radii = fit(*anchors.get_points(self._source, self._target)).predict(self._source.points)
        return Windows(centers, radii, model and replace(model, max_error=LINE_TOLERANCE * model.max_error))

    def _select_model(self, epipolar: TwoViewModel, matches: Matches) -> TwoViewModel:
        """Return a homography if it explains the matches as well: a plane or a rotation leaves `epipolar` arbitrary."""
        points = matches.get_points(self._source, self._target)
        homography = self._estimator.estimate_homography(*points)
        counts = [np.count_nonzero(model.find_inliers(*points)) for model in (homography, epipolar)]
        return homography if counts[0] >= PLANAR_INLIER_RATIO * counts[1] else epipolar

    def _densify_seeds(self) -> Matches:
        """With many keypoints, the seeds' windows would hold many candidates, so the strongest are matched first."""
        if len(self._source) < 2 * COARSE_KEYPOINT_COUNT:
            return self._seeds
        source, target = (view.get_strongest(COARSE_KEYPOINT_COUNT) for view in (self._source, self._target))
        windows = Windows(*fit_robust_field(*self._seeds.get_points(self._source, self._target)).predict(source.points))
        matches = WindowMatcher(target, self._seeds, self._ratio).match(source, windows)
        return matches.merge(self._seeds, self._source, self._target)

    def _confirm(self, result: VerifiedMatches) -> VerifiedMatches | None:
        """Accept or reject the pair as a whole."""
        confirmed_count = result.matches.count_shared(self._seeds, self._source)
        keypoint_count = min(len(self._source), len(self._target))
        min_count = min(max(CHANCE_MATCH_RATIO * keypoint_count, MIN_MATCHES), MAX_CHANCE_MATCHES)
        return result if len(result.matches) >= min_count and confirmed_count >= MIN_CONFIRMED_SEEDS else None
