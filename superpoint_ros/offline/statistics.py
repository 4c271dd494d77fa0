"""Counts what a run produced and what it lost."""

from dataclasses import dataclass

from superpoint_ros.io.sources.loading import LoadStatistics
from superpoint_ros.io.writers.base import FrameResult


@dataclass
class RunStatistics(LoadStatistics):
    """Extends LoadStatistics by the frames that were read, but got no 3-D points or, if `expects_poses`, no pose."""

    expects_poses: bool = False
    lost_count: int = 0
    points_error_count: int = 0
    first_points_error: str = ""

    @property
    def written_count(self) -> int:
        """The frames that the output holds."""
        return self.frame_count - self.lost_count

    @property
    def incomplete_reason(self) -> str:
        """Why the result is partial, or an empty string."""
        reasons = [super().incomplete_reason]
        if self.unpaired_count >= self.frame_count > 0:
            reasons.append("no frame has a right or depth image within --stereo-tolerance or --depth-tolerance")
        if self.points_error_count:
            reasons.append(f"{self.points_error_count} frames have no 3-D points ({self.first_points_error})")
        if self.lost_count:
            reasons.append(f"tracking was lost in {self.lost_count} of {self.frame_count} frames, which have no pose")
        return "; ".join(filter(None, reasons))

    def record_result(self, result: FrameResult) -> None:
        """Count one processed frame."""
        self.frame_count += 1
        self.lost_count += self.expects_poses and result.pose is None
        self.points_error_count += bool(result.points_error)
        self.first_points_error = self.first_points_error or result.points_error
