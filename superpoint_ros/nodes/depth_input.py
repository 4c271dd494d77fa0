"""The depth topic of the matcher node."""

import time
from collections.abc import Callable

from superpoint_ros.errors import InputError
from superpoint_ros.geometry.camera import Camera, check_depth_registration
from superpoint_ros.images import DepthImage, Size
from superpoint_ros.messages.depth import TOPIC_DEPTH_SCALE, decode_depth_message
from superpoint_ros.messages.images import IMAGE_TYPES
from superpoint_ros.nodes.base import DIAGNOSTICS_PERIOD_SECONDS, FrameNode
from superpoint_ros.nodes.camera_metadata import CalibrationHistory
from superpoint_ros.nodes.diagnostics import Level
from superpoint_ros.nodes.received_message import ReceivedMessage
from superpoint_ros.nodes.stamped_buffer import BufferedInput


class DepthInput:
    """Subscribes to `depth`, whenever `is_needed()`, and to `depth_camera_info`. Create it in `start_processing`.

    Attributes:
        depth_scale: The counts per meter in use.
        missing_count: The frames that had no depth image within `tolerance_seconds`.
    """

    def __init__(
        self, node: FrameNode, tolerance_seconds: float, depth_scale: float, is_needed: Callable[[], bool]
    ) -> None:
        self._node, self._tolerance_seconds = node, tolerance_seconds
        self._input = BufferedInput(node, "depth", IMAGE_TYPES, tolerance_seconds, is_needed)
        self._calibrations = CalibrationHistory(node, "depth_camera_info")
        self._warning_end_time = 0.0
        self.depth_scale = depth_scale or TOPIC_DEPTH_SCALE
        self.missing_count = 0

    def read_depth(
        self, features: ReceivedMessage, camera: Camera, image_size: Size | None, is_rectified: bool
    ) -> DepthImage | None:
        """Return the [H, W] depth in meters for a `features` message, or None if there is none.

        The other arguments describe its image. Raise InputError if the depth is not registered to that image.
        """
        depth_message = self._input.buffer.find_nearest(features)
        if depth_message is None:
            self._report_missing_depth()
            return None
        if time.monotonic() > self._warning_end_time:
            self._node.clear_condition("missing_depth")
        depth = decode_depth_message(depth_message.message, self.depth_scale)
        depth_size = depth.shape[1], depth.shape[0]
        check_depth_registration(
            camera,
            self._get_depth_camera(depth_message.stamp, is_rectified),
            features.message.header.frame_id,
            depth_message.message.header.frame_id,
            image_size or camera.size or depth_size,
            depth_size,
        )
        return depth

    def _get_depth_camera(self, stamp: int, is_rectified: bool) -> Camera | None:
        try:
            return self._calibrations.get_camera(stamp, is_rectified)
        except InputError as error:
            raise InputError(f"{self._calibrations.topic}: {error}") from error

    def _report_missing_depth(self) -> None:
        self.missing_count += 1
        self._warning_end_time = time.monotonic() + DIAGNOSTICS_PERIOD_SECONDS
        subscription = self._input.subscription
        if self._input.buffer.is_silent:
            cause = subscription.diagnose_timeout()
        else:
            cause = f"no stamp is within depth_tolerance ({self._tolerance_seconds:g} s) of the image's"
        self._node.set_condition("missing_depth", Level.WARN, f"no depth on {subscription.name} for a frame: {cause}")
