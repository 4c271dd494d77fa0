"""The arguments of rtabmap.launch.py, and the parameters of RTAB-Map's node."""

import os

from superpoint_ros.errors import SettingError
from superpoint_ros.nodes.launch_config import ODOMETRY, RGBD, STEREO, LaunchArgument, LaunchConfig, LaunchSpec

RTABMAP_PACKAGE = "rtabmap_slam"
RTABMAP_SPEC = LaunchSpec(
    (RGBD, STEREO),
    extra_arguments=(
        LaunchArgument("odometry", "true", "Start odometry_node. false: another node publishes odom.", False),
        LaunchArgument("odom", "odom", "The nav_msgs/Odometry topic that RTAB-Map reads."),
        LaunchArgument("database_path", "~/.ros/superpoint_rtabmap.db", "RTAB-Map's map. An existing one is extended."),
        LaunchArgument("rtabmap_params_file", "", "A YAML parameter file for the node rtabmap."),
    ),
    default_settings={"publish_tf": True},
    fixed_settings={"publish_rgbd_image": True},
)
# RTAB-Map's own parameters are strings.
FEATURE_PARAMETERS = {
    "Mem/UseOdomFeatures": "true",
    "Kp/DetectorStrategy": "8",  # never runs, but Mem/UseOdomFeatures turns itself off unless the two are equal
    "Vis/FeatureType": "8",
    "RGBD/LoopClosureReextractFeatures": "false",
    "Vis/CorType": "0",  # match descriptors, instead of optical flow
    "Rtabmap/ImagesAlreadyRectified": "true",
}


def list_rtabmap_parameters(config: LaunchConfig, base_frame: str) -> list[dict[str, object] | str]:
    """Return the `parameters` of RTAB-Map's node. `rtabmap_params_file` overrides the defaults."""
    defaults: dict[str, object] = {
        "subscribe_rgbd": True,
        "subscribe_rgb": False,
        "subscribe_depth": False,
        "approx_sync": ODOMETRY not in config.nodes,  # our poses have the stamps of the images
        **FEATURE_PARAMETERS,
    }
    arguments: dict[str, object] = {
        "frame_id": base_frame,
        "database_path": config.arguments["database_path"],
        "use_sim_time": config.get_flag("use_sim_time"),
    }
    if not (path := os.path.expanduser(config.arguments["rtabmap_params_file"])):
        return [defaults | arguments]
    if not os.path.isfile(path):  # launch_ros would only warn
        raise SettingError(f"rtabmap_params_file {path} does not exist")
    return [defaults, path, arguments]
