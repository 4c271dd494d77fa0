"""Features and tracks from one camera."""

from launch import LaunchDescription
from superpoint_ros.nodes.launch_actions import create_launch_description
from superpoint_ros.nodes.launch_config import MONO, LaunchSpec


def generate_launch_description() -> LaunchDescription:
    return create_launch_description(LaunchSpec((MONO,)))
