"""Selection of long, evenly spread tracks without gaps, for visual-inertial odometry."""

import numpy as np

from superpoint_ros.datatypes import Floats, Indices, Mask
from superpoint_ros.geometry.two_view import TwoViewEstimator
from superpoint_ros.matching.association import Association
from superpoint_ros.matching.kernels.selection import select_farthest_points, update_stabilities, weigh_tracks
from superpoint_ros.matching.track_store import HISTORY_LENGTH, Records

MIN_DRIFT_TRACKS = 25  # fewer do not determine a model against which to test them
DRIFT_FIT_POINTS = 80
MAX_STEP_ERROR = 3.5  # pixels from what its neighbors predict: the track probably jumped to another keypoint
STEP_ERROR_RATIO = 3.5  # times the frame's mean error
RELIABLE_STABILITY = 0.7  # times the frame's highest
# The fraction of max_tracks that unreliable tracks may fill falls with the frame's inlier ratio, as under motion blur.
MIN_FILL_RATIO = 0.3
NOISY_INLIER_RATIO = 0.94
CLEAN_INLIER_RATIO = 0.98
MIN_SPACING = 0.15  # times the spacing of a regular grid: of two selected tracks that come closer, the younger ends


def select_tracks(
    records: Records,
    association: Association,
    estimator: TwoViewEstimator,
    size: tuple[float, float],
    max_tracks: int,
) -> Indices:
    """Update the stabilities in `records`, and return the rows to publish, in ascending order.

    Args:
        records: The new frame's tracks, in the order of its keypoints.
        association: How they continue the stored tracks.
        estimator: Fits the model that detects drift.
        size: The width and height of the image.
        max_tracks: The most tracks to select.
    """
    has_drifted = _find_drifted_tracks(records, estimator)
    has_drifted[association.matches.targets] |= _find_jumps(association.errors)
    max_stability = update_stabilities(records, association.matches.targets, association.errors, has_drifted)
    rows = ((records["gap"] == 1) & ~has_drifted).nonzero()[0]
    x, y, weights, squared_distances = np.empty((4, len(rows)), np.float32)
    reliable_count = weigh_tracks(records, rows, size, RELIABLE_STABILITY * max_stability, x, y, weights)
    retained = records["was_selected"][rows].nonzero()[0]
    inlier_ratio = np.count_nonzero(records["gap"] == 1) / max(association.candidate_count, 1)
    cleanliness = (inlier_ratio - NOISY_INLIER_RATIO) / (CLEAN_INLIER_RATIO - NOISY_INLIER_RATIO)
    fill_ratio = MIN_FILL_RATIO + (1 - MIN_FILL_RATIO) * max(cleanliness, 0)
    count = min(max(reliable_count, round(fill_ratio * max_tracks), len(retained), 1), max_tracks)
    if len(rows) <= count:
        return rows
    oldest_first = retained[(-records["age"][rows[retained]]).argsort(kind="stable")]
    squared_distances[:] = squared_spacing = size[0] * size[1] / count
    is_selected, limits = np.zeros(len(rows), bool), (count, MIN_SPACING**2 * squared_spacing)
    select_farthest_points(x, y, weights, oldest_first, limits, squared_distances, is_selected)
    return rows[is_selected]


def _find_jumps(errors: Floats) -> Mask:
    """Where depth varies between neighbors, as in foliage, all errors are large, and the limit rises with them."""
    errors = np.where(np.isfinite(errors), errors, np.float32(0))
    return errors > max(MAX_STEP_ERROR, STEP_ERROR_RATIO * float(errors.sum()) / len(errors))


def _find_drifted_tracks(records: Records, estimator: TwoViewEstimator) -> Mask:
    """Test each track across its history: a keypoint that slides along an edge passes each single step."""
    has_drifted, history = np.zeros(len(records), bool), records["history"]
    rows = (records["run_length"] >= HISTORY_LENGTH - 1).nonzero()[0]
    if len(rows) >= MIN_DRIFT_TRACKS:
        points = history[rows, -1], history[rows, 0]
        has_drifted[rows] = estimator.estimate_fundamental(*points, DRIFT_FIT_POINTS).compute_errors(*points) > 1
    return has_drifted
