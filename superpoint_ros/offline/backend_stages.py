"""Stages that add the messages of SLAM back ends. They follow a MatchingStage."""

from dataclasses import replace

from superpoint_ros.adapters.rtabmap import RGBD_IMAGE_TOPIC, RgbdImageEncoder
from superpoint_ros.adapters.vins import VINS_TOPIC, VinsFeatureEncoder
from superpoint_ros.images import to_8bit
from superpoint_ros.io.bags.storage import Topic
from superpoint_ros.io.sources import PassthroughMessage
from superpoint_ros.io.writers.base import FrameResult
from superpoint_ros.messages import cdr
from superpoint_ros.messages.types import Message
from superpoint_ros.offline.stages import RigCalibration


class VinsStage:
    """Adds VINS-Fusion's feature message, with the right camera's observations for a stereo pair."""

    def __init__(self, calibration: RigCalibration) -> None:
        self._camera = calibration.require_camera("publish_vins")
        self._right_camera = calibration.stereo.right if calibration.stereo else None
        self._encoder = VinsFeatureEncoder()

    def __call__(self, result: FrameResult) -> FrameResult:
        if result.tracks is None:
            return result
        stereo_arguments = result.points, result.right_features, self._right_camera
        message = self._encoder.encode(result.frame.header, result.tracks, self._camera, *stereo_arguments)
        return _add_message(result, VINS_TOPIC, message)


class RgbdImageStage:
    """Adds RTAB-Map's RGBDImage to each frame that has a right image or depth."""

    def __init__(self, calibration: RigCalibration) -> None:
        self._camera, self._stereo = calibration.require_camera("publish_rgbd_image"), calibration.stereo
        self._encoder = RgbdImageEncoder()

    def __call__(self, result: FrameResult) -> FrameResult:
        loaded, features, points, message = result.loaded, result.features, result.points, None
        if points is None or result.points_error:
            return result
        header, image = result.frame.header, to_8bit(loaded.image)
        if loaded.depth is not None:
            message = self._encoder.encode_rgbd(header, image, loaded.depth, self._camera, features, points)
        elif self._stereo and loaded.right_image is not None:
            right_image = to_8bit(loaded.right_image)
            message = self._encoder.encode_stereo(header, image, right_image, self._stereo, features, points)
        return _add_message(result, RGBD_IMAGE_TOPIC, message)


def _add_message(result: FrameResult, topic_name: str, message: Message | None) -> FrameResult:
    if message is None:
        return result
    topic = Topic(f"/{topic_name}", message.__msgtype__, 0)
    serialized = PassthroughMessage(topic, result.frame.time, bytes(cdr.serialize(message)))
    return replace(result, messages=[*result.messages, serialized])
