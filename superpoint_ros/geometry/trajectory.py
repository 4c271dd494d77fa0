"""Camera poses over time."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from superpoint_ros.datatypes import NANOSECONDS, Matrix
from superpoint_ros.geometry.pose import make_pose

STAMP_TOLERANCE = 100_000  # nanoseconds; files often round their stamps
MAX_INTERPOLATION_GAP = NANOSECONDS // 4


@dataclass(frozen=True)
class Trajectory:
    """`poses` [N, 4, 4] map camera to world coordinates, in meters, at ascending `stamps`, in nanoseconds."""

    stamps: Sequence[int]
    poses: Matrix

    @classmethod
    def from_entries(cls, entries: Iterable[tuple[int, Matrix]]) -> "Trajectory":
        """Create a trajectory from (stamp, 4×4 pose) `entries` in any order."""
        entries = sorted(entries, key=lambda entry: entry[0])
        return cls([stamp for stamp, _ in entries], np.array([pose for _, pose in entries]).reshape(-1, 4, 4))

    def apply_extrinsics(self, body_from_camera: Matrix) -> "Trajectory":
        """Treat these poses as a body's, and return those of a camera mounted at `body_from_camera` (3×4 or 4×4)."""
        return Trajectory(self.stamps, self.poses @ make_pose(body_from_camera[:3, :3], body_from_camera[:3, 3]))

    def interpolate_pose(self, stamp: int) -> Matrix | None:
        """Return the 4×4 pose at `stamp`, or None outside the trajectory and in gaps over MAX_INTERPOLATION_GAP."""
        index = bisect_left(self.stamps, stamp - STAMP_TOLERANCE)
        if index < len(self.stamps) and self.stamps[index] <= stamp + STAMP_TOLERANCE:
            return np.asarray(self.poses[index])
        if not 0 < index < len(self.stamps) or self.stamps[index] - self.stamps[index - 1] > MAX_INTERPOLATION_GAP:
            return None
        from scipy.spatial.transform import Rotation, Slerp

        fraction = (stamp - self.stamps[index - 1]) / (self.stamps[index] - self.stamps[index - 1])
        neighbors = self.poses[index - 1 : index + 1]
        rotation = Slerp([0, 1], Rotation.from_matrix(neighbors[:, :3, :3]))(fraction)
        return make_pose(rotation.as_matrix(), np.dot([1 - fraction, fraction], neighbors[:, :3, 3]))
