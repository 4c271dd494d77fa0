"""Writes the camera's poses as a TUM trajectory."""

from pathlib import Path

from superpoint_ros.geometry.trajectory import Trajectory
from superpoint_ros.io.trajectory_files import format_tum_trajectory
from superpoint_ros.io.writers.base import FrameResult
from superpoint_ros.messages import cdr


class TrajectoryWriter:
    """A FeatureWriter for the .tum file `path`."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("w", encoding="ascii", buffering=1)

    def write(self, result: FrameResult) -> None:
        """Append a line, if the frame has a pose."""
        if result.pose is not None:
            stamp = cdr.get_stamp(result.frame.header)
            self._file.write(format_tum_trajectory(Trajectory([stamp], result.pose[None])))

    def close(self) -> None:
        """Close the file."""
        self._file.close()
