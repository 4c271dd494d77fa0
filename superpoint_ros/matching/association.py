"""Association of stored tracks with the keypoints of a new frame."""

from dataclasses import dataclass, replace

import numpy as np

from superpoint_ros.datatypes import Floats, Indices, Mask
from superpoint_ros.geometry.two_view import TwoViewEstimator
from superpoint_ros.matching.base import NO_MATCHES, Matches, View
from superpoint_ros.matching.guided import Windows
from superpoint_ros.matching.pair_matcher import MIN_SEEDS, PairMatcher, VerifiedMatches
from superpoint_ros.matching.seeds import SeedMatcher
from superpoint_ros.matching.track_store import TrackTable

STILL_FLOW = 0.5  # pixels: if half of the keypoints move less, the camera is still
DISTINCT_MISSED_COUNT = 96  # the most recently missed tracks that are also searched for far from their prediction
MISSED_RADIUS_FACTOR = 1.25  # a missed track's point is itself a prediction


@dataclass(frozen=True, eq=False)
class Association:
    """The matches between a stored frame's tracks and a new frame.

    Attributes:
        earlier: The stored tracks, with the unmatched ones moved to where they are predicted. None if no frame matched.
        matches: From rows of `earlier` to the new keypoints.
        errors: [N] each match's distance from its prediction, in pixels. Infinite if no local model verified it.
        missed_rows: The unmatched rows of `earlier` to keep.
        rotation: The steerer that was used, as in Seeds.
        candidate_count: The number of matches to the stored frame's keypoints before verification.
    """

    earlier: TrackTable | None
    matches: Matches
    errors: Floats
    missed_rows: Indices
    rotation: int
    candidate_count: int

    @classmethod
    def make_empty(cls) -> "Association":
        """Return the association of a frame that matched nothing."""
        return cls(None, NO_MATCHES, np.empty(0, np.float32), np.empty(0, np.intp), 0, 0)


def associate_tracks(
    table: TrackTable,
    target: View,
    seed_matcher: SeedMatcher,
    estimator: TwoViewEstimator,
    rotation: int,
    oldest_index: int,
) -> Association | None:
    """Match the tracks of `table` to `target`, or return None if the two have no verified motion.

    Args:
        table: The stored tracks.
        target: The new frame.
        seed_matcher: Finds the first matches.
        estimator: Verifies the matches.
        rotation: The rotation to try first.
        oldest_index: A track that is missed now is kept if this frame or a later one observed it.
    """
    count = table.keypoint_count
    seeds = seed_matcher.match(
        View(table.points[:count], table.descriptors[:count]), target, rotation, is_tracking=True
    )
    if len(seeds.matches) < MIN_SEEDS:
        return None
    tracks = View(table.points, seed_matcher.steer(table.descriptors, seeds.rotation))
    matcher = PairMatcher(tracks.get_strongest(count), target, seeds.matches, estimator, seed_matcher.ratio)
    result = (matcher.match_small_motion() if seeds.is_easy else None) or matcher.match_wide_baseline()
    if result is None:
        return None
    windows = _predict_unmatched_tracks(tracks, count, result)
    matches = matcher.window_matcher.match(tracks, windows, result.matches)
    matches = matcher.window_matcher.add_distinct_matches(
        tracks, matches, windows.centers[: count + DISTINCT_MISSED_COUNT], result.model
    )

    errors = np.full(len(matches), np.inf, np.float32)
    errors[: len(result.errors)] = result.errors
    candidate_count = result.candidate_count + np.count_nonzero(matches.sources[len(result.errors) :] < count)
    is_missed = table.records["frame_index"] >= oldest_index
    is_missed[matches.sources] = False
    moved = replace(table, points=windows.centers, descriptors=tracks.descriptors)
    if (is_static := _find_static_matches(*matches.get_points(tracks, target), estimator.max_error)) is not None:
        matches, errors = matches[is_static], errors[is_static]
    return Association(moved, matches, errors, is_missed.nonzero()[0], seeds.rotation, int(candidate_count))


def _predict_unmatched_tracks(tracks: View, observed_count: int, result: VerifiedMatches) -> Windows:
    """Only the missed tracks get a window: the first `observed_count` have been searched for."""
    if result.model.is_planar:
        windows = Windows.from_homography(result.model, tracks.points)
    else:
        centers, radii = result.field.predict(tracks.points, skipped=result.matches.sources)
        windows = Windows(centers, radii * MISSED_RADIUS_FACTOR, result.model)
    windows.radii[:observed_count] = 0
    return windows


def _find_static_matches(points0: Floats, points1: Floats, max_error: float) -> Mask | None:
    """If the camera is still, return which matches are too. Such a camera fits any epipolar geometry."""
    flows = np.abs((points1 - points0).view(np.complex64)[:, 0])
    return flows < 2 * max_error if 2 * np.count_nonzero(flows < STILL_FLOW) > len(flows) else None
