"""The registry of all settings groups."""

from typing import Any

from superpoint_ros.errors import SettingError
from superpoint_ros.settings.base import Settings, describe_unknown_setting
from superpoint_ros.settings.extractor import ExtractorSettings
from superpoint_ros.settings.matcher import MatcherSettings, RigSettings
from superpoint_ros.settings.nodes import MatcherNodeSettings, NodeSettings
from superpoint_ros.settings.odometry import OdometryNodeSettings, OdometrySettings

GROUPS: tuple[type[Settings], ...] = (
    ExtractorSettings,
    MatcherSettings,
    RigSettings,
    MatcherNodeSettings,
    OdometrySettings,
    OdometryNodeSettings,
    NodeSettings,
)


def parse_setting(name: str, text: object) -> Any:
    declared = {setting.name: setting for group in GROUPS for setting in group.get_declarations()}
    if name not in declared:
        raise SettingError(describe_unknown_setting(name, list(declared)))
    return declared[name].parse_value(text) if isinstance(text, str) else declared[name].validate_value(text)
