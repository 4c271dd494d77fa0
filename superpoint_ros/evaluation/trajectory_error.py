"""The error of a metric trajectory, which was estimated without the ground truth."""

import warnings

import numpy as np

from superpoint_ros.datatypes import Matrix
from superpoint_ros.evaluation.metrics import Metrics, Result, compute_mean, compute_rms_distance
from superpoint_ros.geometry.trajectory import Trajectory

MIN_ALIGNED_POSES = 3
SEGMENT_FRACTIONS = (0.1, 0.2, 0.3, 0.4, 0.5)  # of the true path's length
MAX_SEGMENT_STARTS = 500
MIN_PATH_LENGTH = 0.1  # meters, below which drift per distance is meaningless


def score_trajectory(result: Result, trajectory: Trajectory, ground_truth: Trajectory | None) -> None:
    """Add `trajectory` to `result`, with its errors over the poses that `ground_truth` covers."""
    if not trajectory.stamps:
        return
    result.trajectory = trajectory
    if ground_truth is None:
        result.add_paths(trajectory.poses[:, :3, 3], None)
        return
    interpolated = [ground_truth.interpolate_pose(stamp) for stamp in trajectory.stamps]
    rows = [row for row, pose in enumerate(interpolated) if pose is not None]
    if len(rows) < MIN_ALIGNED_POSES:
        return
    poses, true_poses = trajectory.poses[rows], np.array([interpolated[row] for row in rows])
    positions = align_positions(poses[:, :3, 3], true_poses[:, :3, 3])
    result.metrics["ate_rmse_m"] = compute_rms_distance(positions, true_poses[:, :3, 3])
    result.metrics |= compute_drift(poses, true_poses)
    result.add_paths(positions, true_poses[:, :3, 3])


def align_positions(positions: Matrix, true_positions: Matrix) -> Matrix:
    """Return [N, 3] `positions` after the rigid motion that best fits `true_positions`. The scale is not changed.

    This is the alignment of the absolute trajectory error: Sturm et al., IROS 2012.
    """
    from scipy.spatial.transform import Rotation

    centered, true_center = positions - positions.mean(0), true_positions.mean(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # on a straight path, every optimal rotation has the same error
        rotation = Rotation.align_vectors(true_positions - true_center, centered)[0]
    return rotation.apply(centered) + true_center


def compute_drift(poses: Matrix, true_poses: Matrix) -> Metrics:
    """Return the mean relative pose error per distance traveled, as in Geiger et al., KITTI, CVPR 2012.

    The [N, 4, 4] poses are compared over segments of SEGMENT_FRACTIONS of the path, so that any length is served.
    """
    from scipy.spatial.transform import Rotation

    distances = np.r_[0, np.cumsum(np.linalg.norm(np.diff(true_poses[:, :3, 3], axis=0), axis=1))]
    if distances[-1] < MIN_PATH_LENGTH:
        return {"drift_percent": None, "drift_deg_per_m": None}
    first_rows = np.arange(0, len(poses), len(poses) // MAX_SEGMENT_STARTS + 1)
    starts = np.repeat(first_rows, len(SEGMENT_FRACTIONS))
    ends = np.searchsorted(distances, distances[starts] + np.tile(SEGMENT_FRACTIONS, len(first_rows)) * distances[-1])
    starts, ends = starts[ends < len(poses)], ends[ends < len(poses)]
    motions, true_motions = (np.linalg.solve(values[starts], values[ends]) for values in (poses, true_poses))
    errors, lengths = np.linalg.solve(motions, true_motions), distances[ends] - distances[starts]
    return {
        "drift_percent": compute_mean(100 * np.linalg.norm(errors[:, :3, 3], axis=1) / lengths),
        "drift_deg_per_m": compute_mean(np.rad2deg(Rotation.from_matrix(errors[:, :3, :3]).magnitude()) / lengths),
    }
