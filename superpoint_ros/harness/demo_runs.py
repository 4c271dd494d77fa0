"""The demo's workloads, each through the nodes and, for machines without rclpy, through the Python API."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import NANOSECONDS, Matrix
from superpoint_ros.errors import SuperPointError
from superpoint_ros.extractor import Extractor
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.images import DepthImage, GrayImage
from superpoint_ros.matching.frame_matcher import FrameMatcher
from superpoint_ros.messages.point_clouds import read_features
from superpoint_ros.odometry import Odometry
from superpoint_ros.odometry.messages import BODY_FROM_OPTICAL

RATE = 30.0  # Hz

Positions = dict[int, Matrix]  # by frame index: meters in the optical frame of the first pose


class ExtractionRun(NamedTuple):
    """The seconds that each processed frame took and that all took, and the last processed frame."""

    latencies: list[float]
    seconds: float
    last_image: GrayImage
    last_features: Features


def extract_with_node(frames: list[GrayImage]) -> ExtractionRun:
    """Publish `frames` to a new superpoint_node."""
    from superpoint_ros.harness.driver import NodeDriver
    from superpoint_ros.harness.latency import play_frames

    with closing(NodeDriver()) as driver:
        driver.start_node("superpoint_node")
        delivery = play_frames(driver, frames, len(frames), RATE)
    if delivery.latest is None:
        raise SuperPointError(f"superpoint_node published features for none of {len(frames)} frames")
    return ExtractionRun(delivery.latencies, delivery.seconds, delivery.latest[0], read_features(delivery.latest[1]))


def extract_with_api(frames: list[GrayImage]) -> ExtractionRun:
    """Pass `frames` to an Extractor."""
    extractor, latencies = Extractor(), []
    for frame in frames:
        start_time = time.perf_counter()
        features = extractor(frame)
        latencies.append(time.perf_counter() - start_time)
    return ExtractionRun(latencies, sum(latencies), frames[-1], features)


def estimate_path_with_nodes(frames: Sequence[tuple[GrayImage, DepthImage]], camera: Camera) -> Positions:
    """Publish RGB-D `frames` to new extractor, matcher and odometry nodes."""
    from superpoint_ros.harness.driver import NodeDriver
    from superpoint_ros.harness.rgbd_pipeline import RgbdPlayer, start_rgbd_nodes

    with closing(NodeDriver()) as driver:
        start_rgbd_nodes(driver)
        player = RgbdPlayer(driver, camera)
        player.warm_up(frames[0])
        messages = player.play_frames(frames, RATE).messages
    if not messages:
        raise SuperPointError(f"odometry_node published a pose for none of {len(frames)} frames")
    points = {index: message.pose.pose.position for index, message in messages.items()}
    return {index: np.array([p.x, p.y, p.z]) @ BODY_FROM_OPTICAL[:3, :3] for index, p in points.items()}


def estimate_path_with_api(frames: Sequence[tuple[GrayImage, DepthImage]], camera: Camera) -> Positions:
    """Pass RGB-D `frames` to the classes that the nodes run."""
    extractor, matcher, odometry, positions = Extractor(), FrameMatcher(), Odometry(camera), {}
    for index, (image, depth) in enumerate(frames):
        features = extractor(image)
        matches = matcher(features, round(index / RATE * NANOSECONDS), camera, depth=depth)
        if estimate := odometry(features, matches.tracks, matches.points, index / RATE):
            positions[index] = estimate.pose[:3, 3]
    return positions
