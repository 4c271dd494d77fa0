"""Features, tracks and 3-D points from a camera with registered depth, and optionally odometry."""

from launch import LaunchDescription
from superpoint_ros.nodes.launch_actions import create_launch_description
from superpoint_ros.nodes.launch_config import RGBD, LaunchSpec


def generate_launch_description() -> LaunchDescription:
    return create_launch_description(LaunchSpec((RGBD,)))
