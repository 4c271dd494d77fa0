"""The type of a ROS message."""

from typing import Any, TypeAlias

# rosbags and rosidl generate message classes at run time, so no static type describes their fields.
Message: TypeAlias = Any
