"""Odometry estimates as ROS messages, in the frames of REP 103 and REP 105."""

import numpy as np

from superpoint_ros.datatypes import Matrix
from superpoint_ros.geometry.pose import get_quaternion, invert_pose, make_pose
from superpoint_ros.geometry.transform_tree import TF_MESSAGE
from superpoint_ros.messages import cdr
from superpoint_ros.messages.types import Message
from superpoint_ros.odometry.estimate import OdometryEstimate, compute_motion_jacobian, transform_covariance

ODOMETRY = "nav_msgs/msg/Odometry"
PATH = "nav_msgs/msg/Path"
UNKNOWN_VARIANCE = 9999.0  # RTAB-Map's value for an unknown twist; a filter gives it no weight
BODY_FROM_OPTICAL = make_pose([[0, 0, 1], [-1, 0, 0], [0, -1, 0]], np.zeros(3))  # x forward, y left, z up


def make_odometry_message(
    header: cdr.Header, child_frame_id: str, estimate: OdometryEstimate, base_from_camera: Matrix | None
) -> Message:
    """Return the Odometry message of the robot, whose first pose is the origin of `header.frame_id`.

    Without the 4×4 mounting `base_from_camera`, it is that of the camera's optical frame. The fixed frame is then at
    the first camera, with x forward and z up.
    """
    odom_from_world = BODY_FROM_OPTICAL if base_from_camera is None else base_from_camera
    camera_from_child = np.eye(4) if base_from_camera is None else invert_pose(base_from_camera)
    # The rounding makes the first pose the exact identity, by which RTAB-Map recognizes a reset.
    pose = np.round(odom_from_world @ estimate.pose @ camera_from_child, 12)
    offset = camera_from_child[:3, 3]
    pose_covariance = transform_covariance(estimate.covariance, odom_from_world[:3, :3], estimate.pose[:3, :3] @ offset)
    twist: Matrix = np.zeros(6)
    twist_covariance: Matrix = UNKNOWN_VARIANCE * np.eye(6)
    if estimate.velocity is not None and estimate.velocity_covariance is not None:
        twist = compute_motion_jacobian(camera_from_child[:3, :3].T, offset) @ estimate.velocity
        twist_covariance = transform_covariance(estimate.velocity_covariance, camera_from_child[:3, :3].T, offset)
    pose_message = _make_geometry(
        "Pose",
        position=_make_vector("Point", pose[:3, 3]),
        orientation=_make_vector("Quaternion", get_quaternion(pose)),
    )
    twist_message = _make_geometry(
        "Twist", linear=_make_vector("Vector3", twist[:3]), angular=_make_vector("Vector3", twist[3:])
    )
    return cdr.make_message(
        ODOMETRY,
        header=header,
        child_frame_id=child_frame_id,
        pose=_make_geometry("PoseWithCovariance", pose=pose_message, covariance=pose_covariance.ravel()),
        twist=_make_geometry("TwistWithCovariance", twist=twist_message, covariance=twist_covariance.ravel()),
    )


def make_tf_message(odometry: Message) -> Message:
    """Return the pose of an Odometry message as a TFMessage."""
    pose = odometry.pose.pose
    translation = _make_geometry("Vector3", x=pose.position.x, y=pose.position.y, z=pose.position.z)
    transform = _make_geometry("Transform", translation=translation, rotation=pose.orientation)
    stamped = _make_geometry(
        "TransformStamped", header=odometry.header, child_frame_id=odometry.child_frame_id, transform=transform
    )
    return cdr.make_message(TF_MESSAGE, transforms=[stamped])


class PathHistory:
    """The whole path in at most `max_length` poses: when it is full, the spacing of its poses doubles."""

    def __init__(self, max_length: int) -> None:
        self._max_length = max_length
        self._poses: list[Message] = []
        self._stride = 1
        self.pose_count = 0  # all that were added

    def __len__(self) -> int:
        return len(self._poses)

    def add_pose(self, odometry: Message) -> None:
        """Append the pose of an Odometry message. The latest pose always ends the path."""
        if (self.pose_count - 1) % self._stride:
            self._poses.pop()
        if len(self._poses) == self._max_length:
            self._poses, self._stride = self._poses[::2], 2 * self._stride
        self._poses.append(_make_geometry("PoseStamped", header=odometry.header, pose=odometry.pose.pose))
        self.pose_count += 1

    def make_message(self) -> Message:
        """Return the Path message. The path must not be empty."""
        return cdr.make_message(PATH, header=self._poses[-1].header, poses=self._poses)


def _make_geometry(name: str, /, **fields: Message) -> Message:
    return cdr.make_message(f"geometry_msgs/msg/{name}", **fields)


def _make_vector(name: str, values: Matrix) -> Message:
    return _make_geometry(name, **dict(zip("xyzw", values.tolist(), strict=False)))
