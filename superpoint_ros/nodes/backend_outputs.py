"""The matcher node's messages for SLAM back ends."""

from typing import NamedTuple

from superpoint_ros.adapters.rtabmap import RGBD_IMAGE, RGBD_IMAGE_TOPIC, RgbdImageEncoder
from superpoint_ros.adapters.vins import VINS_MESSAGE, VINS_TOPIC, VinsFeatureEncoder
from superpoint_ros.core import Features
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.camera import Camera, StereoCalibration
from superpoint_ros.images import DepthImage, GrayImage, to_8bit
from superpoint_ros.matching.frame_matcher import FrameMatches
from superpoint_ros.messages.images import IMAGE_TYPES, decode_message
from superpoint_ros.messages.types import Message
from superpoint_ros.nodes.base import FrameNode
from superpoint_ros.nodes.received_message import Frame, ReceivedMessage
from superpoint_ros.nodes.stamped_buffer import BufferedInput


class RangeData(NamedTuple):
    """What a frame's 3-D points are computed from, or the `error` that prevents them."""

    right: Features | None = None
    stereo: StereoCalibration | None = None
    depth: DepthImage | None = None
    error: str = ""


class VinsOutput:
    """Publishes VINS-Fusion's feature message. Create it in `configure_processing`."""

    def __init__(self, node: FrameNode) -> None:
        self.output = node.create_output(VINS_TOPIC, VINS_MESSAGE)
        self.encoder = VinsFeatureEncoder()

    def publish(self, header: Message, camera: Camera | None, matches: FrameMatches, range_data: RangeData) -> None:
        """Publish one frame's tracks, with their right observations if `range_data` is stereo."""
        if not self.output.has_subscribers:
            self.encoder.reset()
            return
        if camera is None:
            raise InputError("publish_vins needs camera_info with a calibration")
        right_camera = range_data.stereo.right if range_data.stereo else None
        message = self.encoder.encode(header, matches.tracks, camera, matches.points, range_data.right, right_camera)
        if message is not None:
            self.output.publish(message)


class RgbdImageOutput:
    """Publishes RTAB-Map's RGBDImage, which holds the images too. Create it in `configure_processing`."""

    def __init__(self, node: FrameNode) -> None:
        self._node = node
        self.output = node.create_output(RGBD_IMAGE_TOPIC, RGBD_IMAGE)
        self._encoder = RgbdImageEncoder()
        self._inputs: list[BufferedInput] = []

    def subscribe_to_images(self) -> None:
        """Call it in `start_processing`."""
        self._inputs = [
            BufferedInput(self._node, prefix + "image", IMAGE_TYPES, 0, lambda: self.output.has_subscribers)
            for prefix in self._node.camera_prefixes
        ]

    def publish(
        self, frame: Frame, camera: Camera | None, features: Features, matches: FrameMatches, range_data: RangeData
    ) -> None:
        """Publish `frame`, whose (left) features are `features`, unless it has no depth or no keypoints."""
        if camera is None or matches.points is None or not self.output.has_subscribers:
            return
        header, images, message = frame[0].message.header, list(map(_read_image, self._inputs, frame)), None
        if range_data.stereo is not None:
            left, right = images
            message = self._encoder.encode_stereo(header, left, right, range_data.stereo, features, matches.points)
        elif range_data.depth is not None:
            message = self._encoder.encode_rgbd(header, images[0], range_data.depth, camera, features, matches.points)
        if message is not None:
            self.output.publish(message)


def _read_image(image_input: BufferedInput, features: ReceivedMessage) -> GrayImage:
    received = image_input.buffer.find_nearest(features)
    if received is None:
        raise InputError(f"no rgbd_image: no message on {image_input.subscription.name} has the features' stamp")
    return to_8bit(decode_message(received.message))
