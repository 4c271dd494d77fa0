"""Features from a stereo pair, tracks from its left camera, 3-D points, and optionally odometry."""

from launch import LaunchDescription
from superpoint_ros.nodes.launch_actions import create_launch_description
from superpoint_ros.nodes.launch_config import STEREO, LaunchSpec


def generate_launch_description() -> LaunchDescription:
    return create_launch_description(LaunchSpec((STEREO,)))
