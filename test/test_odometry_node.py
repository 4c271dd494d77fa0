import os
from dataclasses import replace
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.odometry_sequence import get_sequence, make_header, match_frames
from support.outputs import FRAME_COUNT, render_sequence, write_rgbd_dataset

from superpoint_ros import Odometry
from superpoint_ros.datatypes import Points
from superpoint_ros.geometry.pose import make_pose
from superpoint_ros.geometry.transform_tree import TF_MESSAGE, convert_pose_message
from superpoint_ros.io.trajectory_files import read_trajectory
from superpoint_ros.messages import cdr
from superpoint_ros.messages.point_clouds import POINT_CLOUD, make_points_cloud, make_tracks_cloud
from superpoint_ros.messages.rgbd import make_pinhole_camera_info
from superpoint_ros.odometry import OdometryEstimate
from superpoint_ros.odometry.messages import BODY_FROM_OPTICAL, ODOMETRY, PATH, make_odometry_message, make_tf_message

pytest.importorskip("rclpy", reason="needs rclpy")
from support.node_driver import ERROR, OK, FeaturePublisher

from superpoint_ros.harness.rgbd_pipeline import RgbdPlayer
from superpoint_ros.nodes.endpoints import LATCHED_QOS

pytest_plugins = ["support.node_fixtures"]


@pytest.fixture(scope="module", autouse=True)
def tf2_msgs():
    with pytest.MonkeyPatch.context() as patch:
        if not find_spec("tf2_msgs"):
            directory = Path(__file__).with_name("support") / "tf2_substitute"
            patch.syspath_prepend(directory)
            patch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def matches():
    return list(match_frames(range(6)))


def read_pose(message):
    return convert_pose_message(message.pose.pose.position, message.pose.pose.orientation)


def estimate_poses(matches):
    odometry = Odometry(get_sequence().camera)
    return [odometry(*frame).pose for frame in matches]


class MatcherPublisher:
    """Publishes what the extractor and matcher nodes publish, and collects `odom`."""

    def __init__(self, driver, prefix="", camera_info=None):
        self.driver, self.poses = driver, driver.collect_messages("odom", ODOMETRY)
        self.camera_info = camera_info or make_pinhole_camera_info(None, get_sequence().camera.matrix, (320, 240))
        self.tracks, self.points = (driver.create_publisher(topic, POINT_CLOUD) for topic in ("tracks", "points"))
        self.features = FeaturePublisher(driver, prefix)
        driver.wait_until(
            lambda: self.tracks.get_subscription_count() * self.points.get_subscription_count(), "a match"
        )

    def publish(self, index, features, tracks, points):
        header = make_header(index)
        self.features.publish(header, features, self.camera_info)
        self.tracks.publish(cdr.serialize(make_tracks_cloud(header, tracks)))
        self.points.publish(cdr.serialize(make_points_cloud(header, points)))

    def exchange(self, index, frame):
        self.poses.clear()
        self.publish(index, *frame)
        self.driver.wait_until(lambda: self.poses, "a pose", 20)
        assert cdr.get_stamp(self.poses[0].header) == cdr.get_stamp(make_header(index))
        return self.poses[0]


def test_the_three_nodes_give_the_trajectory_of_extract(driver, superpoint, tmp_path):
    dataset = write_rgbd_dataset(tmp_path / "dataset")
    assert superpoint("extract", dataset, "-o", tmp_path / "trajectory.tum", "--max-keypoints", 300)[0] == 0
    sequence, images, _, _ = render_sequence()
    counts = [cv2.imread(str(dataset / f"depth/{index}.png"), cv2.IMREAD_UNCHANGED) for index in range(FRAME_COUNT)]
    frames = [(image, (depth / 1000).astype(np.float32)) for image, depth in zip(images, counts, strict=True)]
    driver.activate_node(lossless=True, max_keypoints=300)
    driver.activate_node("matcher", lossless=True, rgbd=True, depth_scale=5000.0)
    driver.activate_node("odometry", lossless=True)
    player = RgbdPlayer(driver, sequence.camera)
    player.warm_up(frames[5])

    messages = player.play_frames(frames, 30, timeout_seconds=20).messages
    expected = BODY_FROM_OPTICAL @ read_trajectory(tmp_path / "trajectory.tum").poses
    np.testing.assert_allclose([read_pose(message) for message in messages.values()], expected, atol=2e-6)
    assert (messages[0].header.frame_id, messages[0].child_frame_id) == ("odom", "camera_optical_frame")


def test_the_pose_and_the_transform_are_those_of_the_base_frame(driver, matches):
    driver.activate_node("odometry", publish_tf=True, base_frame="robot", stereo=True)
    transforms, paths = driver.collect_messages("/tf", TF_MESSAGE), driver.collect_messages("path", PATH)
    publisher = MatcherPublisher(driver, "left/")
    assert publisher.exchange(0, matches[0]).child_frame_id == "optical"
    status = driver.wait_for_diagnostics(lambda status: status["level"] == ERROR, "odometry")
    assert "does not connect base_frame 'robot' to 'optical'" in status["message"]
    assert not transforms

    robot_from_link = make_pose(cv2.Rodrigues(np.array([0.0, 0.4, 1.0]))[0], [0.3, -0.1, 0.8])
    for parent, child, pose in (("robot", "link", robot_from_link), ("link", "optical", BODY_FROM_OPTICAL)):
        estimate = OdometryEstimate(np.linalg.inv(BODY_FROM_OPTICAL) @ pose, np.eye(6), None, None, 0, False)
        transform = make_tf_message(make_odometry_message(cdr.make_header(0, parent), child, estimate, None))
        driver.create_publisher("/tf_static", TF_MESSAGE, LATCHED_QOS).publish(cdr.serialize(transform))
    indices = count(10**6, -1)  # going back in time, so that each frame is the first
    driver.wait_until(lambda: publisher.exchange(next(indices), matches[0]).child_frame_id == "robot", "tf")

    driver.call_service("/odometry/reset", "std_srvs/srv/Empty")
    messages = [publisher.exchange(index, frame) for index, frame in enumerate(matches)]
    mounting = robot_from_link @ BODY_FROM_OPTICAL
    expected = mounting @ estimate_poses(matches) @ np.linalg.inv(mounting)
    np.testing.assert_allclose([read_pose(message) for message in messages], expected, atol=1e-9)
    np.testing.assert_array_equal(read_pose(messages[0]), np.eye(4))
    header = messages[-1].header
    driver.wait_until(lambda: transforms[-1].transforms[0].header == paths[-1].header == header, "/tf and the path", 20)
    assert transforms[-1] == make_tf_message(messages[-1])
    assert [stamped.pose for stamped in paths[-1].poses] == [message.pose.pose for message in messages]


def test_a_lost_frame_has_no_pose_and_the_service_and_a_looping_bag_reset(driver, matches):
    driver.activate_node("odometry")
    paths, publisher = driver.collect_messages("path", PATH), MatcherPublisher(driver)
    for index in range(3):
        publisher.exchange(index, matches[index])
    publisher.poses.clear()
    publisher.publish(3, *matches[0][:2], Points.make_empty())
    status = driver.wait_for_diagnostics(lambda status: status["state"] == "lost", "odometry")
    assert (status["level"], status["lost_frames"], publisher.poses) == (ERROR, "1", [])
    recovered = read_pose(publisher.exchange(4, matches[4]))
    np.testing.assert_allclose(recovered, BODY_FROM_OPTICAL @ get_sequence().poses[4], atol=0.01)
    assert driver.wait_for_diagnostics(lambda status: status["state"] == "tracking", "odometry")["level"] == OK

    driver.call_service("/odometry/reset", "std_srvs/srv/Empty")
    np.testing.assert_allclose(read_pose(publisher.exchange(5, matches[3])), BODY_FROM_OPTICAL, atol=1e-9)
    assert read_pose(publisher.exchange(6, matches[4]))[1, 3] < -0.02  # to the right
    np.testing.assert_allclose(read_pose(publisher.exchange(0, matches[5])), BODY_FROM_OPTICAL, atol=1e-9)
    driver.wait_until(lambda: cdr.get_stamp(paths[-1].header) == cdr.get_stamp(make_header(0)), "the path", 20)
    assert len(paths[-1].poses) == 1


def test_the_points_decide_between_the_raw_and_the_rectified_calibration(driver, matches):
    driver.activate_node("odometry")
    info = make_pinhole_camera_info(None, get_sequence().camera.matrix, (320, 240))
    publisher = MatcherPublisher(driver, camera_info=replace(info, d=np.array([-0.3, 0.1, 0, 0, 0])))
    poses = [read_pose(publisher.exchange(index, frame)) for index, frame in enumerate(matches)]
    np.testing.assert_allclose(poses, BODY_FROM_OPTICAL @ estimate_poses(matches), atol=1e-9)

    features, tracks, points = matches[0]
    publisher.publish(9, features, tracks, replace(points, points=points.points * np.float32([1.1, 1.1, 1])))
    driver.wait_for_log("disagrees with the points topic")
