"""The `features_info` and `camera_info` that apply to each frame, although they arrive ahead of queued frames."""

import bisect
import threading
from collections import deque
from dataclasses import dataclass, field

from superpoint_ros.core import Features
from superpoint_ros.datatypes import NANOSECONDS
from superpoint_ros.geometry.camera import Camera, is_calibrated
from superpoint_ros.messages.features_info import STRING, FeaturesInfo
from superpoint_ros.messages.images import CAMERA_INFO
from superpoint_ros.messages.point_clouds import read_features
from superpoint_ros.messages.topic_names import is_rectified
from superpoint_ros.messages.types import Message
from superpoint_ros.nodes.base import FrameNode
from superpoint_ros.nodes.endpoints import get_pipeline_depth
from superpoint_ros.nodes.received_message import ReceivedMessage

FIRST_MESSAGE_TIMEOUT_SECONDS = 0.5
MAX_REPETITION_AGE = 60 * NANOSECONDS  # an older first_published_ns comes from a bag, and has another time base
CDR_STAMP_END = 12  # the encapsulation header and header.stamp precede this byte


@dataclass
class _Calibration:
    first_stamp: int
    camera_info: Message
    content: bytes  # the serialized message without its stamp
    cameras: dict[bool, Camera] = field(default_factory=dict)  # by whether the images are rectified


class CalibrationHistory:
    """Subscribes to the CameraInfo `topic`, and keeps its recent distinct values. Create it in `start_processing`."""

    def __init__(self, node: FrameNode, topic: str) -> None:
        capacity = get_pipeline_depth(node.node_settings)
        self._calibrations: deque[_Calibration] = deque(maxlen=capacity)
        self._lock = threading.Lock()
        self._subscription = node.create_input(topic, (CAMERA_INFO,), self._add_calibration)
        self.topic = self._subscription.name

    @property
    def is_calibrated(self) -> bool:
        """Whether the latest camera_info has a calibration."""
        with self._lock:
            return bool(self._calibrations) and is_calibrated(self._calibrations[-1].camera_info)

    def get_camera_info(self, stamp: int) -> Message | None:
        """Return the message that applies at `stamp`, in nanoseconds."""
        calibration = self._find_calibration(stamp)
        return calibration.camera_info if calibration else None

    def get_camera(self, stamp: int, rectified: bool) -> Camera | None:
        """Return the camera at `stamp`, or None if uncalibrated. Raise InputError for an invalid calibration."""
        calibration = self._find_calibration(stamp)
        if calibration is None or not is_calibrated(calibration.camera_info):
            return None
        if rectified not in calibration.cameras:
            calibration.cameras[rectified] = Camera.from_info(calibration.camera_info, rectified)
        return calibration.cameras[rectified]

    def _add_calibration(self, received: ReceivedMessage) -> None:
        content = received.data[CDR_STAMP_END:]
        with self._lock:
            if not self._calibrations or self._calibrations[-1].content != content:
                self._calibrations.append(_Calibration(received.stamp, received.message, content))

    def _find_calibration(self, stamp: int) -> _Calibration | None:
        self._subscription.wait_for_first_message(FIRST_MESSAGE_TIMEOUT_SECONDS)
        with self._lock:
            for calibration in reversed(self._calibrations):
                if calibration.first_stamp <= stamp:
                    return calibration
            return self._calibrations[-1] if self._calibrations else None


class CameraMetadata:
    """Subscribes to `features_info` and `camera_info` under `prefix`. Create it in `start_processing`.

    `image_geometry` is the setting of that name. The methods take a received `features` message, in order of arrival.
    """

    def __init__(self, node: FrameNode, prefix: str, image_geometry: str) -> None:
        self._logger, self._image_geometry = node.get_logger(), image_geometry
        self._capacity = get_pipeline_depth(node.node_settings)
        self._infos: list[tuple[int, FeaturesInfo]] = []  # with their publication times, ascending
        self._lock = threading.Lock()
        self._subscription = node.create_input(
            prefix + "features_info", (STRING,), self._add_info, latched=True, is_needed=node.needs_frames
        )
        self._has_reported_missing_calibration = False
        self.calibrations = CalibrationHistory(node, prefix + "camera_info")

    @property
    def latest_info(self) -> FeaturesInfo | None:
        """The most recently received features_info."""
        with self._lock:
            return self._infos[-1][1] if self._infos else None

    def get_features_info(self, received: ReceivedMessage) -> FeaturesInfo | None:
        """Return the last features_info that was published before `received`.

        Publication times order the two topics even when header stamps repeat or a bag loops.
        """
        self._subscription.wait_for_first_message(FIRST_MESSAGE_TIMEOUT_SECONDS)
        with self._lock:
            while len(self._infos) > 1 and self._infos[1][0] <= received.publication_time:
                del self._infos[0]
            return self._infos[0][1] if self._infos else None

    def read_features(self, received: ReceivedMessage) -> Features:
        """Return the features with their descriptor space, image size and steerers, if features_info has arrived."""
        features, info = read_features(received.message), self.get_features_info(received)
        return info.apply_to(features) if info else features

    def is_rectified(self, received: ReceivedMessage) -> bool:
        """Return whether the frame's image was rectified."""
        info = self.get_features_info(received)
        return is_rectified(self._image_geometry, info.image_topic if info else "")

    def get_camera(self, received: ReceivedMessage) -> Camera | None:
        """Return the frame's camera, or None if uncalibrated. Raise InputError if it does not fit the image."""
        camera = self.calibrations.get_camera(received.stamp, self.is_rectified(received))
        if camera is None and not self._has_reported_missing_calibration:
            self._has_reported_missing_calibration = True
            self._logger.warning(f"no calibration on {self.calibrations.topic}: the camera is treated as uncalibrated")
        if camera and (info := self.get_features_info(received)):
            camera.check_size(info.width, info.height)
        return camera

    def _add_info(self, received: ReceivedMessage) -> None:
        info, previous = FeaturesInfo.from_message(received.message), self.latest_info
        if previous and previous.descriptor_space != info.descriptor_space and info.first_published_ns is None:
            self._logger.warning(
                f"the descriptor space changed from {previous.descriptor_space} to {info.descriptor_space}: "
                "they do not compare, so tracks restart"
            )
        publication_time = received.publication_time
        if 0 < publication_time - (info.first_published_ns or 0) < MAX_REPETITION_AGE:
            publication_time = info.first_published_ns or 0
        with self._lock:
            if (publication_time, info) not in self._infos:
                bisect.insort(self._infos, (publication_time, info), key=lambda entry: entry[0])
                del self._infos[: -self._capacity]
