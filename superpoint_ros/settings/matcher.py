"""Settings of the matchers and of the camera rig."""

from dataclasses import dataclass

from superpoint_ros.settings.base import Settings, declare_setting


@dataclass(frozen=True)
class MatcherSettings(Settings):
    """Settings of Matcher, StereoMatcher and the matcher node."""

    ratio: float = declare_setting(
        0.9, "A match's descriptor distance must be below this fraction of the second best.", (0, 1), live=True
    )
    max_error: float = declare_setting(
        1.5, "Maximum distance from the epipolar line, in pixels of the image after max_size.", (0.1, 100), live=True
    )
    max_missed: int = declare_setting(3, "Frames that a point may go undetected and keep its id.", (0, 30), live=True)
    max_tracks: int = declare_setting(
        0, "Publish about this many long, evenly spread tracks without gaps. 0: all tracks.", (0, 1_000_000), live=True
    )


@dataclass(frozen=True)
class RigSettings(Settings):
    """How to interpret the calibration of the cameras, and their depth images."""

    image_geometry: str = declare_setting(
        "auto",
        "Whether the images were rectified. auto: yes if their topic's name has the word rect or rectified.",
        choices=("auto", "raw", "rectified"),
    )
    baseline: float = declare_setting(
        0.0, "Metres between raw stereo cameras. 0: from the right camera_info's P.", (0, 1000)
    )
    right_from_left: str = declare_setting(
        "", "For raw stereo cameras with no R in camera_info: a text file with the 4×4 pose, in metres."
    )
    depth_scale: float = declare_setting(
        0.0, "Counts per metre of integer depth images. 0: 1000 for topics, 5000 for TUM's layout.", (0, 1e9)
    )
