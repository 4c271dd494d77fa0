"""The `tracks_image` output of the matcher node."""

import threading

from superpoint_ros import drawing
from superpoint_ros.datatypes import Tracks
from superpoint_ros.errors import InputError
from superpoint_ros.messages.images import IMAGE, make_image_message
from superpoint_ros.messages.synchronizer import ApproximateTimeSynchronizer
from superpoint_ros.messages.types import Message
from superpoint_ros.nodes.base import FrameNode
from superpoint_ros.nodes.endpoints import DEFAULT_DEPTH, SerializedPublisher
from superpoint_ros.nodes.received_message import ReceivedMessage

IMAGE_INDEX, TRACKS_INDEX = 0, 1


class TrackOverlay:
    """Draws tracks on the extractor's `features_image`, which it subscribes to only while `output` has a subscriber.

    A frame's image and its tracks arrive in either order, on different threads. The later one draws.
    """

    def __init__(self, node: FrameNode, output: SerializedPublisher) -> None:
        self._output = output
        self._synchronizer = ApproximateTimeSynchronizer[Message](0, DEFAULT_DEPTH)
        self._lock = threading.Lock()
        topic = node.camera_prefixes[0] + "features_image"
        node.create_input(topic, (IMAGE,), self._add_image, is_needed=lambda: output.has_subscribers)

    def add_tracks(self, stamp: int, tracks: Tracks) -> None:
        """Draw the `tracks` of the frame at `stamp`, in nanoseconds, once its image has arrived."""
        if self._output.has_subscribers:
            self._draw_if_complete(TRACKS_INDEX, stamp, tracks)

    def _add_image(self, received: ReceivedMessage) -> None:
        image = received.message
        if image.encoding != "bgr8" or not 0 < len(image.data) == 3 * image.width * image.height:
            raise InputError(f"expected unpadded bgr8, got {image.encoding!r} with {len(image.data)} bytes")
        self._draw_if_complete(IMAGE_INDEX, received.stamp, image)

    def _draw_if_complete(self, topic_index: int, stamp: int, item: Message | Tracks) -> None:
        with self._lock:
            pair = self._synchronizer.add(topic_index, stamp, item, data=b"")  # one camera may repeat its stamps
        if pair:
            image, tracks = pair
            canvas = image.data.reshape(image.height, image.width, 3).copy()
            self._output.publish(make_image_message(image.header, drawing.draw_tracks(canvas, tracks)))
