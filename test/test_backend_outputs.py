"""The matcher node's messages for back ends. The adapters' own tests check their content."""

import importlib.util
import os
from dataclasses import replace

import numpy as np
import pytest
from support.odometry_sequence import BASELINE, get_calibration, get_sample, get_sequence, make_header, match_frames
from support.rendering import make_camera_info

from superpoint_ros.adapters.rtabmap import RGBD_IMAGE, RgbdImageEncoder
from superpoint_ros.adapters.vins import VINS_MESSAGE, VINS_TOPIC, VinsFeatureEncoder
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import IMAGE, make_image_message
from superpoint_ros.settings.matcher import MatcherSettings

pytest.importorskip("rclpy", reason="needs rclpy")
from support.node_driver import FeaturePublisher

from superpoint_ros.nodes.endpoints import import_interface

HAS_RTABMAP_MSGS = importlib.util.find_spec("rtabmap_msgs") is not None


def make_sequence_camera_info(baseline):
    matrix = get_sequence().camera.matrix
    projection = np.c_[matrix, [-matrix[0, 0] * baseline, 0, 0]]
    return make_camera_info(k=matrix.ravel(), p=projection.ravel(), width=320, height=240)


@pytest.mark.parametrize("stereo", [True, False], ids=["stereo", "rgbd"])
def test_the_messages_equal_those_of_the_adapters(ros, tmp_path, monkeypatch, stereo):
    if not HAS_RTABMAP_MSGS:  # it has no wheel, and DDS carries serialized bytes under any type's name
        (tmp_path / "rtabmap_msgs").mkdir()
        (tmp_path / "rtabmap_msgs/msg.py").write_text("from sensor_msgs.msg import Image as RGBDImage")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    ros.run_node(
        "matcher_node", stereo=stereo, rgbd=not stereo, lossless=True, publish_vins=True, publish_rgbd_image=True
    )
    vins_messages, rgbd_data = ros.collect_messages(VINS_TOPIC, VINS_MESSAGE), []
    rgbd_class = import_interface(RGBD_IMAGE if HAS_RTABMAP_MSGS else IMAGE)
    ros.node.create_subscription(rgbd_class, "rgbd_image", lambda data: rgbd_data.append(data), 10, raw=True)
    baselines = {"left/": 0.0, "right/": BASELINE} if stereo else {"": 0.0}
    cameras = {prefix: (FeaturePublisher(ros, prefix), ros.create_camera(prefix + "image")) for prefix in baselines}
    depth_publisher = ros.create_camera("depth")

    def publish_frame(index, header):
        template = make_image_message(header, get_sample(index).image)
        depth = get_sample(index).depth.astype(np.float32).view(np.uint8).ravel()
        depth_publisher.publish(cdr.serialize(replace(template, encoding="32FC1", step=4 * 320, data=depth)))
        for prefix, (features_publisher, image_publisher) in cameras.items():
            sample = get_sample(index, baselines[prefix])
            image_publisher.publish(cdr.serialize(make_image_message(header, sample.image)))
            features_publisher.publish(header, sample.features, make_sequence_camera_info(baselines[prefix]))

    ros.retry_until(
        lambda: vins_messages and rgbd_data, lambda: publish_frame(0, cdr.make_header(10**15 + next(ros.stamps), ""))
    )
    vins_encoder, rgbd_encoder, camera = VinsFeatureEncoder(), RgbdImageEncoder(), get_sequence().camera
    for index, (features, tracks, points) in enumerate(match_frames(range(3), stereo, MatcherSettings(max_tracks=150))):
        publish_frame(index, header := make_header(index))
        left, right = get_sample(index), get_sample(index, BASELINE)
        if stereo:
            expected_vins = vins_encoder.encode(header, tracks, camera, points, right.features, camera)
            expected = rgbd_encoder.encode_stereo(header, left.image, right.image, get_calibration(), features, points)
        else:
            expected_vins = vins_encoder.encode(header, tracks, camera)
            expected = rgbd_encoder.encode_rgbd(header, left.image, left.depth, camera, features, points)
        ros.wait_until(lambda h=header: cdr.deserialize(rgbd_data[-1], RGBD_IMAGE).header == h, "rgbd_image", 20)
        assert cdr.serialize(cdr.deserialize(rgbd_data[-1], RGBD_IMAGE)) == cdr.serialize(expected)
    ros.wait_until(lambda: vins_messages[-1].header == header, "the VINS message", 20)
    assert vins_messages[-1].points == [replace(p, x=np.float32(p.x), y=np.float32(p.y)) for p in expected_vins.points]
    for channel, expected_channel in zip(vins_messages[-1].channels[1:], expected_vins.channels[1:], strict=True):
        np.testing.assert_array_equal(channel.values, expected_channel.values)


@pytest.mark.skipif(HAS_RTABMAP_MSGS, reason="rtabmap_msgs is installed")
def test_a_missing_message_package_is_an_error_that_names_it(ros):
    assert ros.run_node("matcher_node", rgbd=True, publish_rgbd_image=True).wait(120) == 1
    assert "needs the ROS package rtabmap_msgs" in ros.log
