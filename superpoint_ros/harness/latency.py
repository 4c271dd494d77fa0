"""Measurement of a running extractor node's latency at a camera's frame rate."""

import time
from dataclasses import dataclass, field
from itertools import cycle

from superpoint_ros.datatypes import NANOSECONDS
from superpoint_ros.harness.driver import NodeDriver
from superpoint_ros.images import GrayImage
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import IMAGE, make_image_message
from superpoint_ros.messages.point_clouds import POINT_CLOUD
from superpoint_ros.messages.types import Message

DRAIN_TIMEOUT_SECONDS = 1.0
WARM_UP_RETRY_SECONDS = 0.2


@dataclass
class Delivery:
    """The result of `play_frames`.

    Attributes:
        latencies: Seconds from publishing each image to receiving its features. Dropped frames have no entry.
        seconds: From publishing the first image to receiving the last features.
        latest: The last image that was processed, and its `features` message.
    """

    latencies: list[float] = field(default_factory=list)
    seconds: float = 0
    latest: tuple[GrayImage, Message] | None = None


def play_frames(driver: NodeDriver, frames: list[GrayImage], frame_count: int, rate: float) -> Delivery:
    """Publish `frame_count` of `frames`, cyclically, on `image` at `rate` Hz, and time their `features`."""
    delivery = Delivery()
    pending: dict[int, tuple[float, GrayImage]] = {}  # by stamp; warm-up frames have stamp 0
    is_connected = False

    def receive_features(cloud: Message) -> None:
        nonlocal is_connected
        now, is_connected = time.perf_counter(), True
        if entry := pending.pop(cdr.get_stamp(cloud.header), None):
            delivery.latencies.append(now - entry[0])
            delivery.seconds, delivery.latest = now - start_time, (entry[1], cloud)

    def serialize_frame(stamp: int, frame: GrayImage) -> bytes:
        return cdr.serialize(make_image_message(cdr.make_header(stamp, "camera"), frame))

    def send_warm_up_frame() -> bool:
        """Discovery completes at different times in the two processes, so only a response shows that both match."""
        if not is_connected and camera.get_subscription_count():
            camera.publish(serialize_frame(0, frames[0]))
        return driver.spin_for(WARM_UP_RETRY_SECONDS, lambda: is_connected)

    camera = driver.create_publisher("image", IMAGE)
    subscription = driver.create_subscription("features", POINT_CLOUD, receive_features)
    driver.wait_until(send_warm_up_frame, "the first features")
    start_time = time.perf_counter()
    for index, frame in zip(range(1, frame_count + 1), cycle(frames)):
        stamp = round(index / rate * NANOSECONDS)
        data = serialize_frame(stamp, frame)
        pending[stamp] = time.perf_counter(), frame
        camera.publish(data)
        driver.spin_for(start_time + index / rate - time.perf_counter())
    driver.spin_for(DRAIN_TIMEOUT_SECONDS, lambda: not pending)
    driver.node.destroy_subscription(subscription)
    driver.node.destroy_publisher(camera)
    return delivery
