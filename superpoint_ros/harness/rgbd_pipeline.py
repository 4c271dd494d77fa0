"""Plays RGB-D frames through running extractor, matcher and odometry nodes."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from superpoint_ros.datatypes import NANOSECONDS
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.harness.driver import NodeDriver
from superpoint_ros.harness.latency import DRAIN_TIMEOUT_SECONDS, WARM_UP_RETRY_SECONDS
from superpoint_ros.images import DepthImage, GrayImage
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import CAMERA_INFO, IMAGE, make_image_message
from superpoint_ros.messages.rgbd import make_depth_message, make_pinhole_camera_info
from superpoint_ros.messages.types import Message
from superpoint_ros.odometry.messages import ODOMETRY

FRAME_ID = "camera_optical_frame"
WARM_UP_STAMP = 10**9 * NANOSECONDS  # later than any frame, so that the first frame resets the nodes

RgbdFrame = tuple[GrayImage, DepthImage]


@dataclass
class PoseDelivery:
    """The `odom` messages by frame index, and the seconds from publishing each frame to receiving its pose."""

    messages: dict[int, Message] = field(default_factory=dict)
    latencies: list[float] = field(default_factory=list)


def start_rgbd_nodes(driver: NodeDriver) -> None:
    """Start the three nodes as rgbd.launch.py does with `odometry:=true`."""
    driver.start_node("superpoint_node")
    driver.start_node("matcher_node", rgbd=True)
    driver.start_node("odometry_node")


class RgbdPlayer:
    """Acts as the driver of the rectified RGB-D `camera`, and receives `odom`."""

    def __init__(self, driver: NodeDriver, camera: Camera) -> None:
        self._driver, self._camera = driver, camera
        self._publishers = [
            driver.create_publisher(topic, type_name)
            for topic, type_name in (("camera_info", CAMERA_INFO), ("depth", IMAGE), ("image", IMAGE))
        ]
        self._received: dict[int, tuple[float, Message]] = {}
        driver.create_subscription("odom", ODOMETRY, self._receive_pose)

    def publish_frame(self, stamp: int, frame: RgbdFrame) -> None:
        """Publish the calibration, depth and image of `frame` at `stamp`, in nanoseconds."""
        (image, depth), header = frame, cdr.make_header(stamp, FRAME_ID)
        camera_info = make_pinhole_camera_info(header, self._camera.matrix, (image.shape[1], image.shape[0]))
        messages = camera_info, make_depth_message(header, depth), make_image_message(header, image)
        for publisher, message in zip(self._publishers, messages, strict=True):
            publisher.publish(cdr.serialize(message))

    def warm_up(self, frame: RgbdFrame) -> None:
        """Repeat `frame` until a pose arrives, which shows that all three nodes are connected."""
        self._received.clear()
        start_time = time.monotonic_ns()

        def send_frame() -> bool:
            if not self._received:
                self.publish_frame(WARM_UP_STAMP + time.monotonic_ns() - start_time, frame)
            return self._driver.spin_for(WARM_UP_RETRY_SECONDS, lambda: self._received)

        self._driver.wait_until(send_frame, "the first pose")

    def play_frames(
        self, frames: Sequence[RgbdFrame], rate: float, timeout_seconds: float = DRAIN_TIMEOUT_SECONDS
    ) -> PoseDelivery:
        """Publish `frames` at `rate` Hz, with stamps from one second, and wait `timeout_seconds` for the last."""
        stamps = [NANOSECONDS + round(index / rate * NANOSECONDS) for index in range(len(frames))]
        self._received.clear()
        start_time, publication_times = time.perf_counter(), []
        for index, (stamp, frame) in enumerate(zip(stamps, frames, strict=True), start=1):
            publication_times.append(time.perf_counter())
            self.publish_frame(stamp, frame)
            self._driver.spin_for(max(start_time + index / rate - time.perf_counter(), 0.001))
        self._driver.spin_for(timeout_seconds, lambda: stamps[-1] in self._received)
        delivery = PoseDelivery()
        for index, stamp in enumerate(stamps):
            if stamp in self._received:
                reception_time, delivery.messages[index] = self._received[stamp]
                delivery.latencies.append(reception_time - publication_times[index])
        return delivery

    def _receive_pose(self, message: Message) -> None:
        self._received[cdr.get_stamp(message.header)] = time.perf_counter(), message
