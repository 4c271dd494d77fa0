"""Settings as described, range-checked ROS parameters."""

from collections.abc import Iterable

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from superpoint_ros.errors import SettingError
from superpoint_ros.nodes import rclpy_compat
from superpoint_ros.settings.base import Setting, describe_unknown_setting

QOS_OVERRIDES_PREFIX = "qos_overrides."


def declare_settings(node: Node, settings: Iterable[Setting]) -> None:
    """Declare a parameter for each setting, and warn of overrides that name none, which rclpy ignores silently."""
    names = []
    for setting in settings:
        names.append(setting.name)
        try:
            node.declare_parameter(setting.name, setting.default, _make_descriptor(setting))
        except ParameterException as error:
            raise SettingError(f"parameter {setting.name}: {error}") from error
    for name in rclpy_compat.get_parameter_override_names(node):
        if not node.has_parameter(name) and not name.startswith(QOS_OVERRIDES_PREFIX):
            node.get_logger().warning(f"parameter ignored: {describe_unknown_setting(name, names)}")


def warn_of_unused_qos_overrides(node: Node) -> None:
    """Warn of each QoS override that no endpoint declared. Call it after all endpoints are constructed."""
    for name in rclpy_compat.get_parameter_override_names(node):
        if name.startswith(QOS_OVERRIDES_PREFIX) and not node.has_parameter(name):
            node.get_logger().warning(
                f"parameter ignored: {name} names no endpoint of this node; "
                "the form is qos_overrides.<topic after remapping>.<publisher or subscription>.<policy>"
            )


def _make_descriptor(setting: Setting) -> ParameterDescriptor:
    constraints = [setting.allowed if setting.choices else "", "" if setting.live else "set only while unconfigured"]
    descriptor = ParameterDescriptor(
        description=setting.help, additional_constraints="; ".join(filter(None, constraints))
    )
    if setting.limits:
        low, high = setting.limits
        if isinstance(setting.default, float):
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
            descriptor.dynamic_typing = True  # YAML reads "0" as an integer
        else:
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high)]
    return descriptor
