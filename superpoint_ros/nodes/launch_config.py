"""Launch arguments, and the nodes that they describe. It does not import `launch`, so it is testable without it."""

import difflib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ament_index_python.packages import get_package_share_directory

from superpoint_ros.errors import SettingError
from superpoint_ros.messages.topic_names import get_camera_info_topic
from superpoint_ros.settings.base import BOOLEAN_STRINGS, Setting, Settings
from superpoint_ros.settings.extractor import ExtractorSettings
from superpoint_ros.settings.matcher import MatcherSettings, RigSettings
from superpoint_ros.settings.nodes import MatcherNodeSettings, NodeSettings
from superpoint_ros.settings.odometry import OdometryNodeSettings, OdometrySettings

PACKAGE = "superpoint_ros"
MONO, STEREO, RGBD = "mono", "stereo", "rgbd"


class LaunchArgument(NamedTuple):
    """A launch argument, which is required if `default` is None.

    `is_inherited` says whether an including file's launch configuration of the same name applies. Otherwise only a
    value that is passed to the include does.
    """

    name: str
    default: str | None
    description: str
    is_inherited: bool = True


class NodeDescription(NamedTuple):
    """One of the package's nodes."""

    name: str
    executable: str
    settings_groups: tuple[type[Settings], ...]


class ImageInput(NamedTuple):
    """The launch arguments of an image topic and its camera_info, and the names that the nodes use for them."""

    argument: str
    topic: str
    info_argument: str
    info_topic: str
    description: str


EXTRACTOR = NodeDescription("superpoint", "superpoint_node", (ExtractorSettings, NodeSettings))
MATCHER = NodeDescription("matcher", "matcher_node", (MatcherSettings, RigSettings, MatcherNodeSettings, NodeSettings))
ODOMETRY = NodeDescription("odometry", "odometry_node", (OdometrySettings, OdometryNodeSettings, NodeSettings))

_IMAGE = ImageInput("image", "image", "camera_info", "camera_info", "An Image or CompressedImage topic.")
IMAGE_INPUTS = {
    MONO: (_IMAGE,),
    STEREO: tuple(
        ImageInput(f"{side}_image", f"{side}/image", f"{side}_camera_info", f"{side}/camera_info", _IMAGE.description)
        for side in ("left", "right")
    ),
    RGBD: (_IMAGE, ImageInput("depth", "depth", "depth_camera_info", "depth_camera_info", "A registered depth topic.")),
}


def get_config_path(name: str) -> str:
    """Return the path of an installed file of config/."""
    return str(Path(get_package_share_directory(PACKAGE), "config", name))


@dataclass(frozen=True)
class LaunchConfig:
    """The resolved arguments of one launch file.

    Attributes:
        sensor_mode: MONO, STEREO or RGBD.
        arguments: The text of every launch argument, which is empty for an unset setting.
        settings: The settings that override `params_file`.
        nodes: The nodes to start, upstream first.
        remappings: From the nodes' input names to the user's topics.
        namespace: The nodes' absolute namespace, including any that an including file pushed.
    """

    sensor_mode: str
    arguments: dict[str, str]
    settings: dict[str, object]
    nodes: list[NodeDescription]
    remappings: dict[str, str]
    params_file: Path
    namespace: str

    def get_flag(self, name: str) -> bool:
        """Return the Boolean launch argument `name`."""
        return _parse_flag(self.arguments, name)

    def get_node_parameters(self, node: NodeDescription) -> dict[str, object]:
        """Return the overrides for `node`."""
        names = {name for group in node.settings_groups for name in group.get_names()}
        settings = {name: value for name, value in self.settings.items() if name in names}
        return settings | {"use_sim_time": self.get_flag("use_sim_time")}

    def write_overrides(self, node: NodeDescription, directory: Path) -> str:
        """Write the overrides for `node` as a parameter file in `directory`, and return its path.

        rcl merges sections of the same name, and applies them in order of first appearance. Under the node's own name,
        as launch_ros writes it, the overrides could therefore precede a later section of `params_file`.
        """
        path, content = directory / f"{node.name}.yaml", {"/**/**": {"ros__parameters": self.get_node_parameters(node)}}
        path.write_text(json.dumps(content, ensure_ascii=False), "utf-8", "backslashreplace")  # JSON is valid YAML
        return str(path)

    def resolve_name(self, name: str) -> str:
        """Return the absolute name of a node, or of a topic as the nodes name it."""
        return _join_namespace(self.namespace, self.remappings.get(name, name))


@dataclass(frozen=True)
class LaunchSpec:
    """What distinguishes one launch file.

    Attributes:
        sensor_modes: The supported modes. The first is the default, and its topic arguments select another.
        extra_arguments: Further arguments. One with the name of a common argument replaces it.
        default_settings: Settings that override `params_file`, unless a launch argument sets them.
        fixed_settings: Settings that have no launch argument.
    """

    sensor_modes: tuple[str, ...]
    extra_arguments: tuple[LaunchArgument, ...] = ()
    default_settings: Mapping[str, object] = field(default_factory=dict)
    fixed_settings: Mapping[str, object] = field(default_factory=dict)

    def list_arguments(self) -> list[LaunchArgument]:
        """Return all launch arguments, with the settings last."""
        arguments = [*self.extra_arguments]
        for image in (image for mode in self.sensor_modes for image in IMAGE_INPUTS[mode]):
            arguments += [
                LaunchArgument(image.argument, image.topic, image.description),
                LaunchArgument(image.info_argument, "", f"By default, the camera_info beside {image.argument}."),
            ]
        arguments += [
            LaunchArgument("namespace", "", "The namespace of the nodes and their outputs."),
            LaunchArgument("params_file", get_config_path("superpoint.yaml"), "The nodes' YAML parameter file."),
            LaunchArgument("use_sim_time", "false", "Follow /clock."),
            LaunchArgument("matcher", "true", "Also start matcher_node."),
            LaunchArgument("rviz", "false", "Also start RViz."),
        ]
        if self._supports_odometry:
            arguments.append(LaunchArgument("odometry", "false", "Also start odometry_node.", is_inherited=False))
        arguments += [
            LaunchArgument(name, "", f"{setting.help} Unset: from params_file.", is_inherited=False)
            for name, setting in self._get_settings().items()
        ]
        unique_arguments: dict[str, LaunchArgument] = {}
        for argument in arguments:
            unique_arguments.setdefault(argument.name, argument)
        return list(unique_arguments.values())

    def resolve_config(self, passed: Mapping[str, str], inherited: Mapping[str, str]) -> LaunchConfig:
        """Resolve the arguments, or raise SettingError.

        Args:
            passed: The arguments on the command line, or of the include of this file.
            inherited: All launch configurations, those of including files among them.
        """
        arguments = {}
        for argument in self.list_arguments():
            value = passed.get(argument.name, inherited.get(argument.name) if argument.is_inherited else None)
            arguments[argument.name] = value or argument.default or ""
        settings = {**self.default_settings, **self.fixed_settings} | {
            name: setting.parse_value(arguments[name])
            for name, setting in self._get_settings().items()
            if arguments[name]
        }
        sensor_mode = self._select_sensor_mode(passed, settings)
        if sensor_mode != MONO:
            settings |= {STEREO: sensor_mode == STEREO, RGBD: sensor_mode == RGBD}

        params_file = Path(os.path.expanduser(arguments["params_file"]))
        if not params_file.is_file():  # launch_ros would only warn, and run with the defaults
            raise SettingError(f"params_file {params_file} does not exist")
        remappings = {}
        for image in IMAGE_INPUTS[sensor_mode]:
            remappings[image.topic] = topic = arguments[image.argument]
            remappings[image.info_topic] = arguments[image.info_argument] or get_camera_info_topic(topic)
        namespace = _join_namespace(inherited.get("ros_namespace") or "/", arguments["namespace"])
        nodes = _select_nodes(arguments, sensor_mode)
        config = LaunchConfig(sensor_mode, arguments, settings, nodes, remappings, params_file, namespace)
        for name in ("use_sim_time", "rviz"):
            config.get_flag(name)
        return config

    def describe_unknown_arguments(self, passed: Mapping[str, str]) -> list[str]:
        """Return a warning for each name in `passed` that has no effect."""
        names = [argument.name for argument in self.list_arguments()]
        warnings = []
        for name in passed:
            if name not in names and not name.startswith("launch-prefix"):
                suggestion = "".join(f"; did you mean {n}?" for n in difflib.get_close_matches(name, names, n=1))
                warnings.append(f"launch argument ignored: this file has no argument {name}{suggestion}")
        return warnings

    @property
    def _supports_odometry(self) -> bool:
        return self.sensor_modes != (MONO,)

    def _get_settings(self) -> dict[str, Setting]:
        nodes = (EXTRACTOR, MATCHER, ODOMETRY) if self._supports_odometry else (EXTRACTOR, MATCHER)
        return {
            setting.name: setting
            for node in nodes
            for group in node.settings_groups
            for setting in group.get_declarations()
            if setting.name not in self.fixed_settings
        }

    def _select_sensor_mode(self, passed: Mapping[str, str], settings: Mapping[str, object]) -> str:
        requested = [
            mode
            for mode in (STEREO, RGBD)
            if settings.get(mode) or (mode in self.sensor_modes and passed.get(IMAGE_INPUTS[mode][1].argument))
        ]
        if len(requested) > 1:
            raise SettingError("stereo and RGB-D exclude each other: give either right_image or depth")
        if self.sensor_modes == (MONO,):
            return MONO
        if requested and requested[0] not in self.sensor_modes:
            raise SettingError(f"{requested[0]}:=true needs {requested[0]}.launch.py")
        if not requested and STEREO in self.sensor_modes and passed.get("left_image"):
            return STEREO
        return requested[0] if requested else self.sensor_modes[0]


def _select_nodes(arguments: Mapping[str, str], sensor_mode: str) -> list[NodeDescription]:
    nodes = [EXTRACTOR, MATCHER] if _parse_flag(arguments, "matcher") else [EXTRACTOR]
    if "odometry" in arguments and _parse_flag(arguments, "odometry"):
        if MATCHER not in nodes:
            raise SettingError("odometry:=true needs matcher:=true")
        if sensor_mode == MONO:
            raise SettingError("odometry:=true needs a second camera (left_image and right_image) or depth")
        nodes.append(ODOMETRY)
    return nodes


def _parse_flag(arguments: Mapping[str, str], name: str) -> bool:
    try:
        return BOOLEAN_STRINGS[arguments[name].lower()]
    except KeyError:
        raise SettingError(f"{name} must be true or false, not {arguments[name]!r}") from None


def _join_namespace(namespace: str, name: str) -> str:
    return "/" + "/".join(filter(None, (name if name.startswith("/") else f"{namespace}/{name}").split("/")))
