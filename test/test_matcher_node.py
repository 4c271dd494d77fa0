import json
from dataclasses import replace

import numpy as np
import pytest
from support.rendering import BASELINE, MATRIX, get_slab_depths, make_camera_info, render_stereo_pair

from superpoint_ros import Matcher, read_cloud
from superpoint_ros.messages import cdr
from superpoint_ros.messages.features_info import STRING, FeaturesInfo
from superpoint_ros.messages.images import CAMERA_INFO, IMAGE, make_image_message
from superpoint_ros.messages.point_clouds import POINT_CLOUD, make_tracks_cloud

pytest.importorskip("rclpy", reason="needs rclpy")
from rclpy.duration import Duration
from support.node_driver import ERROR, OK, FeaturePublisher

pytest_plugins = ["support.node_fixtures"]


@pytest.fixture(scope="module")
def sequence(extractor, frames):
    small_extractor = extractor.with_settings(max_keypoints=100)
    return [small_extractor(frame) for frame in frames]


@pytest.fixture(scope="module")
def stereo_features(extractor):
    return [extractor.with_settings(max_keypoints=500)(view) for view in render_stereo_pair()]


def test_tracks_equal_those_of_the_python_class_and_restart_when_a_bag_loops(driver, frames, extractor):
    driver.activate_node()
    driver.activate_node("matcher")
    camera, clouds, matcher = driver.create_camera(), driver.collect_messages("tracks"), Matcher()
    driver.publish_and_wait(camera, make_image_message(cdr.make_header(10**15, "optical"), frames[0]), clouds)
    for frame in (*frames[:3], np.rot90(frames[3], 2).copy()):  # their stamps are earlier
        image = driver.make_image(frame)
        camera.publish(cdr.serialize(image))
        driver.wait_until(lambda header=image.header: clouds[-1].header == header, "the tracks")
        expected_tracks = matcher(extractor(frame), cdr.get_stamp(image.header) / 1e9)
        rows, expected = read_cloud(clouds[-1]), read_cloud(make_tracks_cloud(image.header, expected_tracks))
        for name in set(expected.dtype.names) - {"id"}:
            np.testing.assert_array_equal(rows[name], expected[name])
        assert len(set(rows["id"])) == len(rows)
    assert len(read_cloud(clouds[-2])) > 100

    overlays = driver.collect_messages("tracks_image", IMAGE)
    driver.retry_until(lambda: overlays, lambda: camera.publish(cdr.serialize(driver.make_image(frames[4]))))
    assert (overlays[0].width, overlays[0].encoding) == (320, "bgr8")


def test_neither_node_processes_frames_without_a_subscriber_downstream(driver, frames):
    driver.activate_node()
    driver.activate_node("matcher")
    camera, statuses = driver.create_camera(), driver.collect_diagnostics()

    def publish_frame():
        camera.publish(cdr.serialize(driver.make_image(frames[0])))

    driver.retry_until(lambda: statuses and int(statuses[-1]["skipped"]), publish_frame)
    assert (statuses[-1]["processed"], statuses[-1]["level"]) == ("0", OK)
    clouds = []
    subscription = driver.create_subscription("tracks", POINT_CLOUD, clouds.append)
    driver.retry_until(lambda: clouds, publish_frame)
    driver.node.destroy_subscription(subscription)
    driver.wait_until(lambda: not driver.node.count_subscribers("/features"), "the matcher to unsubscribe", 10)


def test_live_settings_change_the_tracks(driver, sequence):
    driver.activate_node("matcher")
    clouds, publisher = driver.collect_messages("tracks"), FeaturePublisher(driver)

    def count_tracks(**settings):
        assert driver.set_parameters("matcher", **settings).successful
        stamp = next(driver.stamps)
        for index in (0, 1):  # each pair goes back in time, which restarts the tracks
            header = cdr.make_header(10**15 - stamp + index * 10**7, "optical")
            publisher.publish(header, sequence[index])
            driver.wait_until(lambda header=header: clouds and clouds[-1].header == header, "the tracks", 20)
        return clouds[-1].width

    for settings in ({"ratio": 0.9}, {"ratio": 0.0}, {"ratio": 0.9, "max_tracks": 20}):
        matcher = Matcher(**settings)
        assert count_tracks(**settings) == len([matcher(features) for features in sequence[:2]][-1])
    assert clouds[1].width > max(clouds[3].width, clouds[5].width)


@pytest.mark.parametrize("change", [{"image_size": (330, 240)}, {"descriptor_space": "another"}])
@pytest.mark.parametrize("stamp_step", [0, 10**7])
def test_tracks_restart_at_the_frame_where_features_info_changes(driver, sequence, change, stamp_step):
    driver.activate_node("matcher", lossless=True)
    first, first_info = replace(sequence[0], steerers=None), make_camera_info(k=np.zeros(9), p=np.zeros(12))
    clouds, publisher = driver.collect_messages("tracks"), FeaturePublisher(driver)
    headers = []

    def publish_warm_up_frame():
        headers.append(cdr.make_header(10**15 + len(headers), ""))
        publisher.publish(headers[-1], first, first_info)

    driver.retry_until(lambda: clouds, publish_warm_up_frame)
    driver.wait_until(lambda: clouds[-1].header == headers[-1], "the last warm-up frame", 20)
    for endpoint in (publisher.features_info, publisher.camera_info):  # the matcher has discovered these too
        assert endpoint.wait_for_all_acked(Duration(seconds=20))
    clouds.clear()
    # Publishing is faster than matching, so features_info and camera_info arrive ahead of the queued frames.
    for index, features in enumerate(sequence[:6]):
        features = replace(features, steerers=None, **change if index in (2, 3) else {})
        camera_info = make_camera_info(width=features.image_size[0], height=240) if stamp_step else None
        publisher.publish(cdr.make_header(index * stamp_step, "optical"), features, camera_info)
    driver.wait_until(lambda: len(clouds) == 6, "the tracks", 20)
    assert [index for index, cloud in enumerate(clouds) if not cloud.width] == [0, 2, 4]


def test_tracks_restart_at_the_right_frames_in_a_burst_through_both_nodes(driver, frames):
    driver.activate_node(lossless=True, max_keypoints=400)
    driver.activate_node("matcher", lossless=True)
    camera, tracks = driver.create_camera(), driver.collect_messages("tracks")
    driver.publish_and_wait(camera, driver.make_image(frames[0]), tracks)
    images = [driver.make_image(frames[0][:, : 300 if index in (3, 4) else 320].copy()) for index in range(16)]
    for image in images:
        camera.publish(cdr.serialize(image))
    driver.wait_until(lambda: tracks[-1].header == images[-1].header, "the tracks", 20)
    assert [cloud.header for cloud in tracks[-16:]] == [image.header for image in images]
    assert [index for index, cloud in enumerate(tracks[-16:]) if not cloud.width] == [3, 5]


def test_invalid_metadata_is_an_error_until_valid_metadata_arrives(driver, sequence):
    driver.activate_node("matcher")
    clouds, statuses = driver.collect_messages("tracks"), driver.collect_diagnostics("matcher")
    publisher = FeaturePublisher(driver)
    features = replace(sequence[0], descriptor_space="unknown model", steerers=None)
    unknown_lens = make_camera_info(distortion=(0.1, 0.2), model="double_sphere", width=320, height=240)

    def wait_for_status(camera_info, predicate):
        driver.retry_until(
            lambda: statuses and predicate(statuses[-1]),
            lambda: publisher.publish(driver.make_header(), features, camera_info),
        )
        return statuses[-1]

    publisher.publish(driver.make_header(), features, unknown_lens)
    values = {"format": 1, "descriptor_space": "x", "width": float("inf"), "height": 1}
    publisher.features_info.publish(cdr.serialize(cdr.make_message(STRING, data=json.dumps(values))))
    status = wait_for_status(unknown_lens, lambda status: status["level"] == ERROR and "width" in status["message"])
    assert "double_sphere" in status["message"]
    assert not clouds

    publisher.features_info.publish(cdr.serialize(FeaturesInfo.from_features(features, "/image").to_message()))
    uncalibrated = make_camera_info(k=np.zeros(9))  # its P and size remain, and must be ignored
    status = wait_for_status(uncalibrated, lambda status: status["level"] == OK)
    assert (status["calibrated"], status["matching"]) == ("false", "upright")
    assert clouds[-1].width == len(features)


@pytest.mark.parametrize(("projection_baseline", "parameters"), [(BASELINE, {}), (0, {"baseline": BASELINE})])
def test_stereo_gives_points_at_their_true_depth(driver, projection_baseline, parameters):
    driver.activate_node(stereo=True)
    driver.activate_node("matcher", stereo=True, **parameters)
    cameras = [driver.create_camera(f"{side}/image") for side in ("left", "right")]
    infos = [driver.create_publisher(f"{side}/camera_info", CAMERA_INFO) for side in ("left", "right")]
    views, clouds = render_stereo_pair(), driver.collect_messages("points")

    def publish_pair():
        header = driver.make_header()
        for camera, info, view, baseline in zip(cameras, infos, views, (0, projection_baseline), strict=True):
            info.publish(cdr.serialize(make_camera_info(baseline, header=header)))
            camera.publish(cdr.serialize(make_image_message(header, view)))

    driver.retry_until(lambda: clouds, publish_pair)
    points = read_cloud(clouds[0])
    depths = get_slab_depths(points["y"] / points["z"] * MATRIX[1, 1] + MATRIX[1, 2])
    assert clouds[0].header.frame_id == "optical"
    assert len(points) > 300
    assert np.median(np.abs(points["z"] / depths - 1)) < 0.02


@pytest.mark.parametrize(
    ("right_changes", "stamp_step", "cause"),
    [
        ({"k": np.zeros(9)}, 1, "right/camera_info with a calibration"),
        ({"width": 1280, "height": 960}, 1, "1280×960"),
        ({"k": (MATRIX + np.diag([0, 15], 1)).ravel()}, 1, "calibration"),
        ({}, 0, "the same header.stamp"),
    ],
    ids=["uncalibrated", "other_size", "wrong_principal_point", "repeated_stamps"],
)
def test_stereo_errors_reach_the_diagnostics_and_give_no_points(
    driver, stereo_features, right_changes, stamp_step, cause
):
    driver.activate_node("matcher", stereo=True)
    points, tracks = driver.collect_messages("points"), driver.collect_messages("tracks")
    statuses = driver.collect_diagnostics("matcher")
    left, right = FeaturePublisher(driver, "left/"), FeaturePublisher(driver, "right/")

    def publish_pair():
        index = next(driver.stamps)
        header = cdr.make_header(index * stamp_step, f"frame {index}")
        left.publish(header, stereo_features[0], make_camera_info())
        right.publish(header, stereo_features[1], make_camera_info(BASELINE, **right_changes))

    driver.retry_until(lambda: statuses and statuses[-1]["level"] == ERROR, publish_pair)
    assert cause in statuses[-1]["message"]
    if stamp_step:
        driver.retry_until(lambda: points, publish_pair)
    nonempty_count = sum(cloud.width > 0 for cloud in points)
    assert nonempty_count <= (0 if stamp_step else 1)  # the first use of a stamp is not yet a repetition
    assert tracks
