"""The commands and the frame count of a bag replay. It does not import `launch`, so it is testable without it."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from rosbags.rosbag2.metadata import Metadata

from superpoint_ros.errors import InputError, OutputError, SettingError
from superpoint_ros.nodes.launch_config import (
    EXTRACTOR,
    IMAGE_INPUTS,
    MATCHER,
    MONO,
    RGBD,
    STEREO,
    LaunchArgument,
    LaunchConfig,
    LaunchSpec,
)
from superpoint_ros.text_files import read_yaml

DISCOVERY_DELAY_SECONDS = 4
ACKNOWLEDGMENT_TIMEOUT_MILLISECONDS = 30_000
HISTORY_DEPTH = 400  # Fast DDS's default limit of samples per instance

REPLAY_SPEC = LaunchSpec(
    (MONO, STEREO, RGBD),
    extra_arguments=(
        LaunchArgument("bag", None, "A ROS 2 bag."),
        LaunchArgument("rate", "1.0", "The playback rate."),
        LaunchArgument("record", "", "A new bag directory for the nodes' outputs.", is_inherited=False),
        LaunchArgument("use_sim_time", "true", "Follow /clock."),
    ),
    default_settings={"lossless": True},
    fixed_settings={"autostart": False},  # the launch file requests the transitions, so that it cannot miss them
)


class ReplayPlan:
    """Validates the replay arguments in `config`, and raises SuperPointError before any process starts.

    Attributes:
        record_directory: None if nothing is recorded.
        frame_count: The frames in the bag, or None if it has no metadata.yaml.
        output_topics: The absolute names of the topics to record, `features` first.
    """

    def __init__(self, config: LaunchConfig) -> None:
        self._config = config
        self._bag = Path(os.path.abspath(os.path.expanduser(config.arguments["bag"])))
        if not self._bag.exists():
            raise InputError(f"bag {self._bag} does not exist")
        self._rate = _parse_rate(config.arguments["rate"])
        record = config.arguments["record"]
        self.record_directory = Path(os.path.abspath(os.path.expanduser(record))) if record else None
        if self.record_directory and os.path.lexists(self.record_directory):
            raise OutputError(f"record: {self.record_directory} already exists")

        prefixes = ("left/", "right/") if config.sensor_mode == STEREO else ("",)
        names = [prefix + name for prefix in prefixes for name in ("features", "features_info")]
        names += ["tracks", "points", "odom", "feature_tracker/feature", "rgbd_image"]
        self.output_topics = [config.resolve_name(name) for name in names]
        self._input_topics = [config.resolve_name(name) for name in config.remappings]
        self._message_counts = _read_message_counts(self._bag)
        self.frame_count = self._count_frames()

    def make_player_command(self, temporary_directory: Path) -> list[str]:
        """Return the `ros2 bag play` command, and write its QoS file into `temporary_directory`.

        The player offers the recorded QoS by default, and best-effort delivery loses most large images.
        """
        overrides = _write_qos_overrides(temporary_directory / "player_qos.yaml", self._input_topics)
        command = ["ros2", "bag", "play", str(self._bag), "--rate", str(self._rate)]
        command += ["--delay", str(DISCOVERY_DELAY_SECONDS), "--qos-profile-overrides-path", overrides]
        command += ["--wait-for-all-acked", str(ACKNOWLEDGMENT_TIMEOUT_MILLISECONDS)]
        bag_topics = list(self._message_counts or ())
        if set(bag_topics) & set(self.output_topics):  # recorded outputs would mix with the new ones
            command += ["--topics", *(topic for topic in bag_topics if topic not in self.output_topics)]
        return [*command, "--clock"]

    def make_recorder_command(self, temporary_directory: Path) -> list[str]:
        """Return the `ros2 bag record` command, and write its QoS file into `temporary_directory`."""
        calibrations = [self._config.resolve_name(image.info_topic) for image in IMAGE_INPUTS[self._config.sensor_mode]]
        topics = list(dict.fromkeys(self.output_topics + calibrations))
        volatile_topics = [topic for topic in topics if not topic.endswith("/features_info")]
        overrides = _write_qos_overrides(temporary_directory / "recorder_qos.yaml", volatile_topics)
        command = ["ros2", "bag", "record", "--output", str(self.record_directory)]
        command += ["--qos-profile-overrides-path", overrides]
        command += [] if os.environ.get("ROS_DISTRO") == "humble" else ["--topics"]  # positional only on Humble
        return command + topics

    def describe_losses(self, diagnostics: Mapping[str, Mapping[str, str]]) -> str:
        """Return which nodes missed frames of the bag, or "". `diagnostics` has each node's values by absolute name."""
        losses = []
        for node in (EXTRACTOR, MATCHER):
            name = self._config.resolve_name(node.name)
            if values := diagnostics.get(name):
                handled_count = int(values["processed"]) + int(values["skipped"])
                failed_count = int(values["bad"]) + int(values["internal_errors"])
                expected_count = self.frame_count or handled_count + failed_count + int(values["dropped"])
                if handled_count < expected_count:
                    details = f"{values['dropped']} dropped, {failed_count} failed"
                    losses.append(f"{name} processed {handled_count} of {expected_count} frames ({details})")
        return "; ".join(losses)

    def _count_frames(self) -> int | None:
        if self._message_counts is None:
            return None
        counts = []
        for image in IMAGE_INPUTS[self._config.sensor_mode]:
            topic = self._config.resolve_name(image.topic)
            if not self._message_counts.get(topic):
                available = ", ".join(name for name, count in self._message_counts.items() if count) or "none"
                raise InputError(f"{self._bag} has no message on {topic}: set {image.argument}. Topics: {available}")
            counts.append(self._message_counts[topic])
        return min(counts) if self._config.sensor_mode == STEREO else counts[0]


def _parse_rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0 < rate < math.inf:
        raise SettingError(f"rate must be a positive number, not {text!r}")
    return rate


def _read_message_counts(bag: Path) -> dict[str, int] | None:
    """Return the message count of each topic by absolute name, or None for a bag without metadata.yaml."""
    path = bag / "metadata.yaml"
    if not path.is_file():
        return None
    try:
        metadata = cast(dict[str, Metadata], read_yaml(path))
        topics = metadata["rosbag2_bagfile_information"]["topics_with_message_count"]
        return {"/" + topic["topic_metadata"]["name"].lstrip("/"): int(topic["message_count"]) for topic in topics}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not rosbag2 metadata: {error!r}") from error


def _write_qos_overrides(path: Path, topics: list[str]) -> str:
    profile = {"history": "keep_last", "depth": HISTORY_DEPTH, "reliability": "reliable", "durability": "volatile"}
    path.write_text(json.dumps(dict.fromkeys(topics, profile)), encoding="utf-8")  # JSON is valid YAML
    return str(path)
