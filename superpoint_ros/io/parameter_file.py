"""Reads settings from a ROS 2 parameter file, so that the commands and the nodes share one."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from superpoint_ros.errors import SettingError
from superpoint_ros.settings.groups import parse_setting
from superpoint_ros.text_files import read_yaml

PARAMETERS_KEY = "ros__parameters"
NODE_NAMES = ("superpoint", "matcher", "odometry")
WILDCARDS = ("**", "*")
RCLPY_PARAMETERS = ("use_sim_time", "qos_overrides", "start_type_description_service")


class _Section(NamedTuple):
    node_path: str
    parameters: dict[str, object]

    @property
    def node_name(self) -> str:
        return self.node_path.rsplit("/", 1)[-1]


def read_parameter_file(path: Path, names: Collection[str] | None = None) -> dict[str, object]:
    """Return the validated settings in `path`. A node's own section overrides a wildcard's.

    Args:
        path: A file whose sections are named after our nodes or are wildcards. Nodes that were renamed are accepted
            only if no section has one of our names.
        names: The settings to return, or None for all. The others are validated, but nodes may differ in them.

    Raises:
        SettingError: A section would be ignored, a setting is unknown or invalid, or two nodes disagree.
    """
    try:
        sections = list(_iter_sections(read_yaml(path)))
        wildcard_sections = [section for section in sections if section.node_name in WILDCARDS]
        node_sections = [section for section in sections if section.node_name not in WILDCARDS]
        unknown_nodes = [section.node_path for section in node_sections if section.node_name not in NODE_NAMES]
        if 0 < len(unknown_nodes) < len(node_sections):
            raise SettingError(
                f"the section '{unknown_nodes[0]}' would be ignored, because it names none of the nodes "
                f"{', '.join(NODE_NAMES)}: rename it or remove it"
            )
        return _merge_sections(wildcard_sections, names) | _merge_sections(node_sections, names)
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from error


def _iter_sections(tree: object, node_path: str = "") -> Iterator[_Section]:
    if not isinstance(tree, dict) or not tree:
        location = f"'{node_path}' is not in a" if node_path else "there is no"
        raise SettingError(f"{location} '{PARAMETERS_KEY}' section under a node's name")
    for key, subtree in tree.items():
        if key == PARAMETERS_KEY and (isinstance(subtree, dict) or not subtree):
            yield _Section(node_path, subtree or {})
        else:
            yield from _iter_sections(subtree, f"{node_path}/{key}" if node_path else key)


def _merge_sections(sections: list[_Section], names: Collection[str] | None) -> dict[str, object]:
    merged: dict[str, object] = {}
    for section in sections:
        for name, text in section.parameters.items():
            if name.partition(".")[0] in RCLPY_PARAMETERS:
                continue
            try:
                value = parse_setting(name, text)
            except SettingError as error:
                raise SettingError(f"in the section '{section.node_path}', {error}") from error
            if (names is None or name in names) and merged.setdefault(name, value) != value:
                raise SettingError(f"two sections give {name} different values: {merged[name]} and {value}")
    return merged
