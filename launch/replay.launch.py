"""The nodes' outputs for every frame of a mono, stereo or RGB-D bag. It ends with the bag."""

from launch import LaunchDescription
from superpoint_ros.nodes.launch_actions import create_launch_description
from superpoint_ros.nodes.replay_actions import start_replay
from superpoint_ros.nodes.replay_plan import REPLAY_SPEC


def generate_launch_description() -> LaunchDescription:
    return create_launch_description(REPLAY_SPEC, start_replay)
