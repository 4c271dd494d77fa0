"""RTAB-Map's mapping node on our odometry, keypoints, 3-D points and descriptors, for an RGB-D or a stereo camera."""

from ament_index_python.packages import PackageNotFoundError, get_package_prefix
from launch_ros.actions import Node

from launch import LaunchDescription
from superpoint_ros.errors import SettingError
from superpoint_ros.io.parameter_file import read_parameter_file
from superpoint_ros.nodes.launch_actions import Actions, ProcessGroup, create_launch_description, start_nodes
from superpoint_ros.nodes.launch_config import LaunchConfig
from superpoint_ros.nodes.rtabmap_config import RTABMAP_PACKAGE, RTABMAP_SPEC, list_rtabmap_parameters
from superpoint_ros.settings.odometry import OdometryNodeSettings


def create_actions(config: LaunchConfig, group: ProcessGroup) -> Actions:
    try:
        get_package_prefix(RTABMAP_PACKAGE)
    except PackageNotFoundError:
        raise SettingError(f"{RTABMAP_PACKAGE} is not installed: install ros-$ROS_DISTRO-rtabmap-slam") from None
    settings = read_parameter_file(config.params_file, ["base_frame"]) | config.settings
    rtabmap = Node(
        package=RTABMAP_PACKAGE,
        executable="rtabmap",
        name="rtabmap",
        namespace=config.namespace,
        parameters=list_rtabmap_parameters(config, OdometryNodeSettings.from_mapping(settings).base_frame),
        remappings=[("odom", config.arguments["odom"])],
        output="screen",
    )

    def on_exit(status: int) -> Actions:
        return group.stop(f"rtabmap exited with status {status}" if status else "", first_process=rtabmap)

    return start_nodes(config, group) + group.start_process(rtabmap, on_exit)


def generate_launch_description() -> LaunchDescription:
    return create_launch_description(RTABMAP_SPEC, create_actions)
