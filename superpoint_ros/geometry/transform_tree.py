"""The static transforms of a robot, as published on /tf_static. tf2 has no wheel, and bags are read without ROS."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from superpoint_ros.datatypes import Matrix
from superpoint_ros.geometry.pose import invert_pose, is_valid_pose, make_pose_from_quaternion

TF_MESSAGE = "tf2_msgs/msg/TFMessage"


class Vector3(Protocol):
    """geometry_msgs/Vector3 or geometry_msgs/Point."""

    x: float
    y: float
    z: float


class Quaternion(Vector3, Protocol):
    """geometry_msgs/Quaternion."""

    w: float


class _Transform(Protocol):
    translation: Vector3
    rotation: Quaternion


class _Header(Protocol):
    frame_id: str


class _TransformStamped(Protocol):
    header: _Header
    child_frame_id: str
    transform: _Transform


class TfMessage(Protocol):
    """tf2_msgs/TFMessage, from rclpy or rosbags."""

    transforms: Iterable[_TransformStamped]


def convert_pose_message(position: Vector3, rotation: Quaternion) -> Matrix | None:
    """Return the 4×4 pose, or None if it is invalid, as it is while motion capture has lost the body."""
    xyz, xyzw = [position.x, position.y, position.z], [rotation.x, rotation.y, rotation.z, rotation.w]
    return make_pose_from_quaternion(xyz, xyzw) if is_valid_pose(xyz, xyzw) else None


class TransformTree:
    """Looks up the pose between any two frames that a chain of static transforms connects."""

    def __init__(self) -> None:
        self._parents: dict[str, tuple[str, Matrix]] = {}

    def add_message(self, message: TfMessage) -> None:
        """Add the valid transforms of `message`. A later transform of a child frame replaces the earlier one."""
        for entry in message.transforms:
            if (pose := convert_pose_message(entry.transform.translation, entry.transform.rotation)) is not None:
                self._parents[entry.child_frame_id.lstrip("/")] = entry.header.frame_id.lstrip("/"), pose

    def lookup_transform(self, target_frame: str, source_frame: str) -> Matrix | None:
        """Return the 4×4 pose that maps `source_frame` coordinates to `target_frame`, or None if not connected."""
        target_ancestors = self._list_ancestors(target_frame)
        for frame, ancestor_from_source in self._list_ancestors(source_frame).items():
            if frame in target_ancestors:
                return invert_pose(target_ancestors[frame]) @ ancestor_from_source
        return None

    def _list_ancestors(self, frame: str) -> dict[str, Matrix]:
        """Map `frame` and each of its ancestors to the pose of `frame` in it."""
        frame = frame.lstrip("/")
        ancestors: dict[str, Matrix] = {frame: np.eye(4)}
        while frame in self._parents and self._parents[frame][0] not in ancestors:
            parent, parent_from_frame = self._parents[frame]
            ancestors[parent] = parent_from_frame @ ancestors[frame]
            frame = parent
        return ancestors
