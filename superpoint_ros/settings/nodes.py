"""Settings that exist only in the nodes."""

from dataclasses import dataclass

from superpoint_ros.settings.base import Settings, declare_setting


@dataclass(frozen=True)
class NodeSettings(Settings):
    """Lifecycle and message delivery, for every node."""

    autostart: bool = declare_setting(True, "Configure and activate without a lifecycle manager.")
    stereo: bool = declare_setting(False, "Use the topics under left/ and right/, paired by stamp.")
    stereo_tolerance: float = declare_setting(0.005, "Seconds by which the stamps of a stereo pair may differ.", (0, 1))
    reliability: str = declare_setting(
        "auto",
        "The reliability of the frame subscriptions. auto: the publisher's.",
        choices=("auto", "reliable", "best_effort"),
    )
    lossless: bool = declare_setting(False, "Queue every frame, for bag replay. Otherwise only the newest is kept.")
    queue_size: int = declare_setting(64, "The capacity of the frame queue in lossless mode.", (1, 10000))
    silence_timeout: float = declare_setting(5.0, "Seconds without input before a warning.", (0.1, 3600), live=True)


@dataclass(frozen=True)
class MatcherNodeSettings(Settings):
    """The optional inputs and outputs of matcher_node."""

    rgbd: bool = declare_setting(False, "Compute points from the registered depth topic.")
    depth_tolerance: float = declare_setting(
        0.02, "Seconds by which the stamps of an image and its depth may differ.", (0, 1)
    )
    publish_vins: bool = declare_setting(False, "Publish VINS-Fusion's feature message. max_tracks 0 then means 150.")
    publish_rgbd_image: bool = declare_setting(False, "Publish RTAB-Map's RGBDImage. It needs stereo or depth.")
