from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.rendering import make_camera_info

from superpoint_ros import read_cloud
from superpoint_ros.matching.frame_matcher import FrameMatcher
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, make_image_message
from superpoint_ros.messages.point_clouds import make_points_cloud
from superpoint_ros.messages.synchronizer import RepeatedStampError
from superpoint_ros.scenes import generate_rgbd_sequence

pytest.importorskip("rclpy", reason="needs rclpy")
from support.node_driver import ERROR, WARN, FeaturePublisher

from superpoint_ros.nodes.received_message import ReceivedMessage
from superpoint_ros.nodes.stamped_buffer import StampedBuffer

pytest_plugins = ["support.node_fixtures"]

WIDTH, HEIGHT = 320, 240


@pytest.fixture(scope="module")
def scene(extractor):
    """A camera, its CameraInfo, and three frames as features and depth in millimeters."""
    sequence = generate_rgbd_sequence(300, (WIDTH, HEIGHT))
    matrix, small_extractor = sequence.camera.matrix, extractor.with_settings(max_keypoints=200)
    camera_info = make_camera_info(k=matrix.ravel(), p=np.c_[matrix, np.zeros(3)].ravel(), width=WIDTH, height=HEIGHT)
    views = map(sequence.render, range(3))
    frames = [(small_extractor(image), np.rint(1000 * depth).astype(np.uint16)) for image, depth in views]
    return sequence.camera, camera_info, frames


def make_depth_message(header, millimeters, encoding="16UC1"):
    if encoding == "compressedDepth":
        data = np.r_[np.zeros(12, np.uint8), cv2.imencode(".png", millimeters)[1].ravel()]
        return cdr.make_message(COMPRESSED_IMAGE, header=header, format="16UC1; compressedDepth png", data=data)
    pixels = millimeters if encoding == "16UC1" else millimeters.astype(np.float32) / np.float32(1000)
    template = make_image_message(header, np.zeros(pixels.shape, np.uint8))
    return replace(template, encoding=encoding, step=pixels.strides[0], data=pixels.view(np.uint8).ravel())


@pytest.mark.parametrize(
    ("encoding", "depth_scale"), [("16UC1", 0), ("16UC1", 5000), ("32FC1", 0), ("compressedDepth", 0)]
)
def test_points_equal_those_of_the_python_class(driver, scene, encoding, depth_scale):
    camera, camera_info, frames = scene
    driver.activate_node("matcher", rgbd=True, lossless=True, depth_scale=depth_scale)
    depth_publisher = driver.create_publisher("depth", COMPRESSED_IMAGE if encoding == "compressedDepth" else IMAGE)
    clouds, statuses = driver.collect_messages("points"), driver.collect_diagnostics("matcher")
    publisher = FeaturePublisher(driver)

    def publish_frame(features, millimeters, stamp):
        publisher.publish(cdr.make_header(stamp, "optical"), features, camera_info)
        for offset, pixels in ((-15_000_000, millimeters // 2), (9_000_000, millimeters)):  # the nearer one is later
            header = cdr.make_header(stamp + offset, "optical")
            depth_publisher.publish(cdr.serialize(make_depth_message(header, pixels, encoding)))

    driver.wait_until(depth_publisher.get_subscription_count, "the depth subscription")
    driver.retry_until(
        lambda: clouds and clouds[-1].width, lambda: publish_frame(*frames[0], 10**15 + next(driver.stamps))
    )
    matcher = FrameMatcher()
    for features, millimeters in frames:
        publish_frame(features, millimeters, stamp := next(driver.stamps))
        driver.wait_until(lambda stamp=stamp: cdr.get_stamp(clouds[-1].header) == stamp, "the points", 20)
        depth = millimeters.astype(np.float32) / np.float32(depth_scale or 1000)
        expected = read_cloud(
            make_points_cloud(clouds[-1].header, matcher(features, stamp, camera, depth=depth).points)
        )
        assert len(expected) > 100
        for name in set(expected.dtype.names) - {"id"}:
            np.testing.assert_array_equal(read_cloud(clouds[-1])[name], expected[name])
    assert driver.request_transition("matcher", "deactivate")
    driver.wait_until(lambda: statuses, "the diagnostics")
    assert statuses[-1]["depth_scale"] == str(depth_scale or 1000)


@pytest.mark.parametrize(
    ("frame_id", "stamp_offset", "focal_scale", "level", "cause"),
    [
        ("depth_optical", 0, 1, ERROR, "not registered to the image: its frame_id"),
        ("optical", 0, 1.2, ERROR, "not registered to the image: its fx"),
        ("optical", 25_000_000, 1, WARN, "depth_tolerance"),
    ],
)
def test_unusable_depth_is_reported_and_gives_no_points(
    driver, scene, frame_id, stamp_offset, focal_scale, level, cause
):
    _, camera_info, [(features, millimeters), *_] = scene
    driver.activate_node("matcher", rgbd=True)
    depth, depth_info = (
        driver.create_publisher("depth", IMAGE),
        driver.create_publisher("depth_camera_info", CAMERA_INFO),
    )
    points, tracks = driver.collect_messages("points"), driver.collect_messages("tracks")
    statuses, publisher = driver.collect_diagnostics("matcher"), FeaturePublisher(driver)

    def publish_frame():
        header = driver.make_header()
        depth_header = cdr.make_header(cdr.get_stamp(header) + stamp_offset, frame_id)
        depth_info.publish(cdr.serialize(replace(camera_info, k=camera_info.k * focal_scale)))
        depth.publish(cdr.serialize(make_depth_message(depth_header, millimeters)))
        publisher.publish(header, features, camera_info)

    driver.retry_until(
        lambda: statuses and cause in statuses[-1]["message"] and statuses[-1]["level"] == level, publish_frame
    )
    assert tracks
    assert not any(cloud.width for cloud in points)


def make_received(stamp, content=0):
    message = make_camera_info(header=cdr.make_header(stamp, ""), width=content)
    return ReceivedMessage(message, cdr.serialize(message), 0)


@pytest.mark.parametrize("seed", range(5))
def test_the_buffer_finds_the_nearest_stamp_through_losses_and_loops(seed):
    rng, buffer = np.random.default_rng(seed), StampedBuffer(tolerance=20, capacity=200, timeout_seconds=0)
    stamps = [33 * index + int(rng.integers(0, 25)) for index in range(50) if rng.random() > 0.2]
    for _ in range(2):
        for stamp in stamps:
            buffer.add(make_received(stamp))
        for query in range(0, stamps[-1], 33):
            found, expected = buffer.find_nearest(make_received(query)), min(stamps, key=lambda s: abs(s - query))
            assert (found and found.stamp) == (expected if abs(expected - query) <= 20 else None)


def test_the_buffer_refuses_repeated_stamps():
    buffer = StampedBuffer(tolerance=20, capacity=10, timeout_seconds=0)
    buffer.add(make_received(0, content=1))
    assert buffer.find_nearest(make_received(0, content=1))
    with pytest.raises(RepeatedStampError):
        buffer.find_nearest(make_received(0, content=2))
