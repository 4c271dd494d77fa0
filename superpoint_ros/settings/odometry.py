"""Settings of the odometry and of its node."""

from dataclasses import dataclass

from superpoint_ros.settings.base import Settings, declare_setting


@dataclass(frozen=True)
class OdometrySettings(Settings):
    """The keyword arguments of Odometry."""

    window_size: int = declare_setting(5, "Number of keyframes that are refined together.", (2, 20))
    keyframe_ratio: float = declare_setting(
        0.4, "A frame becomes a keyframe when it tracks less than this fraction of the last one's points.", (0.1, 1)
    )
    min_inliers: int = declare_setting(
        12, "Tracking is lost below this number of inliers. Recovery needs twice as many.", (6, 1000)
    )
    recovery_keyframes: int = declare_setting(
        20, "Number of recent keyframes that a lost camera is matched against.", (1, 200)
    )


@dataclass(frozen=True)
class OdometryNodeSettings(Settings):
    """The frames and outputs of odometry_node."""

    odom_frame: str = declare_setting("odom", "The fixed frame of the poses.")
    base_frame: str = declare_setting(
        "base_link", "The robot's frame. /tf_static must connect it to the camera's optical frame."
    )
    publish_tf: bool = declare_setting(
        False, "Publish the transform from odom_frame to base_frame on /tf. No other node may publish it."
    )
    path_length: int = declare_setting(
        1000, "Maximum number of poses on the path topic. A longer path is thinned.", (2, 100_000)
    )
