import json
import signal
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.features import assert_features_equal

from superpoint_ros import Extractor, read_features
from superpoint_ros.messages import cdr
from superpoint_ros.messages.features_info import STRING, FeaturesInfo
from superpoint_ros.messages.images import COMPRESSED_IMAGE, IMAGE
from superpoint_ros.messages.point_clouds import POINT_CLOUD
from superpoint_ros.settings.extractor import ExtractorSettings

pytest.importorskip("rclpy", reason="needs rclpy")
from rcl_interfaces.msg import Parameter, ParameterValue
from support.node_driver import BEST_EFFORT, ERROR

from superpoint_ros.nodes.endpoints import LATCHED_QOS, import_interface

pytest_plugins = ["support.node_fixtures"]


@pytest.mark.parametrize("source", ["frames", "real_frames"])
def test_features_equal_those_of_the_python_api(driver, extractor, request, source):
    frames = request.getfixturevalue(source)
    driver.activate_node()
    camera, rclpy_clouds = driver.create_camera(), []
    subscription = driver.node.create_subscription(import_interface(POINT_CLOUD), "features", rclpy_clouds.append, 10)
    clouds = driver.collect_messages("features")
    for frame in (*frames[:3], frames[0][:101, :203].copy(), np.zeros((40, 40), np.uint8), frames[0]):
        cloud = driver.publish_and_wait(camera, driver.make_image(frame), clouds)
        assert_features_equal(read_features(cloud), extractor(frame))
    stamp = cdr.get_stamp(cloud.header)
    driver.wait_until(lambda: rclpy_clouds and cdr.get_stamp(rclpy_clouds[-1].header) == stamp, "the rclpy message")
    driver.node.destroy_subscription(subscription)
    assert [field.name for field in rclpy_clouds[-1].fields] == ["x", "y", "z", "score", "descriptor"]
    expected = extractor(frames[0])
    assert_features_equal(read_features(rclpy_clouds[-1]), expected)

    infos = driver.collect_messages("features_info", STRING, qos=LATCHED_QOS)
    driver.wait_until(lambda: infos, "the latched features_info")
    height, width = frames[0].shape
    format_1 = {"format": 1, "descriptor_space": extractor.descriptor_space, "width": width, "height": height}
    assert json.loads(infos[0].data).items() >= (format_1 | {"image_topic": "/image"}).items()
    np.testing.assert_array_equal(FeaturesInfo.from_message(infos[0]).steerers, expected.steerers)


def test_bad_frames_are_counted_and_skipped(driver, frames):
    driver.activate_node(lossless=True)
    camera, clouds = driver.create_camera(), driver.collect_messages("features")
    image = driver.make_image(frames[0])
    driver.publish_and_wait(camera, image, clouds)
    for change in [{"encoding": "h264"}, {"height": 999}, {"width": 10**6}] * 3:
        camera.publish(cdr.serialize(replace(image, **change)))
    assert driver.publish_and_wait(camera, driver.make_image(frames[1]), clouds).width
    status = driver.wait_for_diagnostics(lambda status: status["bad"] == "9")
    assert (status["provider"], status["model"], status["internal_errors"]) == ("CPU", "default", "0")
    assert driver.log.count("skipped a frame") == 1
    assert "'h264'" in driver.log


def test_the_subscription_follows_a_camera_that_restarts_with_other_qos_or_type(driver, frames, extractor):
    driver.activate_node(silence_timeout=0.1)
    clouds = driver.collect_messages("features")
    driver.wait_for_log("no message on /image for over 0.1 s: nothing publishes it")
    for options in ({"qos": BEST_EFFORT}, {}, {"qos": BEST_EFFORT}):
        camera = driver.create_camera(**options)
        assert driver.publish_and_wait(camera, driver.make_image(frames[0]), clouds).width
        driver.node.destroy_publisher(camera)
    data = cv2.imencode(".png", frames[0])[1].ravel()
    message = cdr.make_message(COMPRESSED_IMAGE, header=driver.make_header(), format="png", data=data)
    cloud = driver.publish_and_wait(driver.create_publisher("image", COMPRESSED_IMAGE), message, clouds)
    assert_features_equal(read_features(cloud), extractor(frames[0]))


def send_burst(driver, process, frame, frame_count, publisher_qos=100):
    """Publish while the node is suspended, then one more frame. Return the outputs and drops of `frame_count` + 1."""
    camera, clouds = driver.create_camera(qos=publisher_qos), driver.collect_messages("features", qos=400)
    statuses = driver.collect_diagnostics()
    for _ in range(2):
        driver.publish_and_wait(camera, driver.make_image(frame), clouds)
    images = [driver.make_image(frame) for _ in range(frame_count + 1)]
    process.send_signal(signal.SIGSTOP)
    for image in images[:-1]:
        camera.publish(cdr.serialize(image))
    process.send_signal(signal.SIGCONT)
    driver.spin_for(0.3)
    camera.publish(cdr.serialize(images[-1]))
    driver.wait_until(lambda: clouds[-1].header == images[-1].header, "the last frame's features", 30)
    statuses.clear()
    assert driver.request_transition("superpoint", "deactivate")
    driver.wait_until(lambda: statuses, "the final diagnostics")
    driver.spin_for(0.1)
    first_stamp = cdr.get_stamp(images[0].header)
    return sum(cdr.get_stamp(cloud.header) >= first_stamp for cloud in clouds), int(statuses[-1]["dropped"])


def test_under_overload_the_newest_frame_is_processed_and_every_drop_is_counted(driver, frames):
    output_count, dropped_count = send_burst(driver, driver.activate_node(), frames[0][:120, :160].copy(), 8)
    assert dropped_count > 0
    assert output_count + dropped_count == 9


def test_lossless_mode_processes_every_frame(driver, frames):
    process = driver.activate_node(lossless=True, max_keypoints=50)
    assert send_burst(driver, process, frames[0][:64, :64].copy(), 25) == (26, 0)
    assert "ERROR" not in driver.log


@pytest.mark.parametrize(
    ("queue_size", "publisher_qos", "cause"),
    [(2, 400, "the queue of 2 overflowed"), (400, 5, "the middleware did not"), (400, BEST_EFFORT, "the middleware")],
    ids=["queue", "publisher_history", "best_effort"],
)
def test_lossless_mode_counts_every_lost_frame(driver, frames, queue_size, publisher_qos, cause):
    process = driver.activate_node(lossless=True, queue_size=queue_size, max_keypoints=50)
    frame = frames[0][:120, :160].copy()  # 40 of these overflow the publisher's shared-memory segment
    output_count, dropped_count = send_burst(driver, process, frame, 12 if queue_size == 2 else 40, publisher_qos)
    assert dropped_count > 0
    assert output_count + dropped_count == (13 if queue_size == 2 else 41)
    assert cause in driver.log
    assert "play the bag" in driver.log


def test_deactivating_in_lossless_mode_processes_the_queue_first(driver, frames):
    driver.activate_node(lossless=True, max_keypoints=50)
    camera, clouds = driver.create_camera(), driver.collect_messages("features")
    driver.publish_and_wait(camera, driver.make_image(frames[0]), clouds)
    images = [driver.make_image(frames[0]) for _ in range(5)]
    for image in images:
        camera.publish(cdr.serialize(image))
    assert driver.request_transition("superpoint", "deactivate")
    driver.wait_until(lambda: clouds[-1].header == images[-1].header, "the last frame's features", 10)
    assert [cloud.header for cloud in clouds[-5:]] == [image.header for image in images]


def test_live_settings_apply_and_invalid_requests_change_nothing(driver, frames, tmp_path):
    driver.activate_node(descriptor_type="int8", detection_threshold=0)  # an integer, as YAML reads "0"
    camera, clouds = driver.create_camera(), driver.collect_messages("features")
    settings = {"profile": "A65V1", "detection_threshold": 0.02, "max_keypoints": 50, "spread_grid": 3}
    assert driver.set_parameters("superpoint", **settings).successful
    (tmp_path / "empty.png").touch()
    for changes, reason in [
        ({"max_keypoints": 9, "profile": "best"}, "must be one of"),
        ({"max_keypoints": -1}, "range"),
        ({"detection_threshold": "high"}, "must be a number"),
        ({"detection_threshold": [0.1]}, "must be a number"),
        ({"detection_threshold": float("nan")}, "range"),
        ({"max_keypoints": 9, "mask": "nowhere.png"}, "nowhere.png"),
        ({"mask": "~nobody_has_this_name/mask.png"}, "mask.png"),
        ({"mask": str(tmp_path)}, tmp_path.name),
        ({"mask": str(tmp_path / "empty.png")}, "empty.png"),
        ({"mask": "x" * 5000}, "xxx"),
        ({"threads": 2}, "only while unconfigured"),
        ({"silence_timeout": None}, "cannot be deleted"),
        ({"detection_threshold": None}, "cannot be deleted"),
        ({"no_such_setting": 1}, "undeclared"),
    ]:
        result = driver.set_parameters("superpoint", **changes)
        assert not result.successful
        assert reason in result.reason
    malformed = [Parameter(name="max_keypoints", value=ParameterValue(type=99))]
    response = driver.call_service(
        "/superpoint/set_parameters", "rcl_interfaces/srv/SetParameters", parameters=malformed
    )
    assert [result.successful for result in response.results] == [False]

    cloud = driver.publish_and_wait(camera, driver.make_image(frames[0]), clouds)
    assert_features_equal(read_features(cloud), Extractor(descriptor_type="int8", **settings)(frames[0]))
    service = "/superpoint/describe_parameters", "rcl_interfaces/srv/DescribeParameters"
    descriptors = driver.call_service(*service, names=ExtractorSettings.get_names()).descriptors
    assert [descriptor.description for descriptor in descriptors] == [
        setting.help for setting in ExtractorSettings.get_declarations()
    ]


def test_a_mask_of_another_shape_is_an_error_until_it_is_replaced(driver, frames, tmp_path):
    cv2.imwrite(str(tmp_path / "mask.png"), np.full((300, 30), 255, np.uint8))
    driver.activate_node(mask=str(tmp_path / "mask.png"))
    camera, clouds, statuses = driver.create_camera(), driver.collect_messages("features"), driver.collect_diagnostics()
    image = driver.make_image(frames[0])
    driver.retry_until(lambda: statuses and statuses[-1]["bad"] != "0", lambda: camera.publish(cdr.serialize(image)))
    assert statuses[-1]["level"] == ERROR
    assert "mask" in statuses[-1]["message"]
    assert driver.set_parameters("superpoint", mask="").successful
    assert driver.publish_and_wait(camera, image, clouds).width


def test_transitions_repeat_and_an_invalid_one_fails(driver, frames):
    process = driver.activate_node(threads=2)
    camera, clouds, thread_counts = driver.create_camera(), driver.collect_messages("features"), []
    for _ in range(3):
        assert not driver.request_transition("superpoint", "cleanup")
        assert driver.publish_and_wait(camera, driver.make_image(frames[0]), clouds).width
        assert driver.request_transition("superpoint", "deactivate")
        assert driver.request_transition("superpoint", "cleanup")
        driver.wait_until(lambda: not driver.node.count_publishers("/features"), "the publisher's removal")
        driver.wait_until(lambda: not camera.get_subscription_count(), "the subscription's removal")
        thread_counts.append(len(list(Path(f"/proc/{process.pid}/task").iterdir())))
        assert not driver.request_transition("superpoint", "activate")
        assert driver.set_parameters("superpoint", model="nowhere.onnx").successful
        assert not driver.request_transition("superpoint", "configure")
        driver.activate_node(threads=2)
    assert "cannot configure: model 'nowhere.onnx'" in driver.log
    assert thread_counts[-1] <= thread_counts[0]


def test_diagnostics_time_each_stage_and_features_image_shows_keypoints(driver, frames, extractor):
    driver.activate_node()
    camera, statuses = driver.create_camera(), driver.collect_diagnostics()
    overlays = driver.collect_messages("features_image", IMAGE)
    overlay = driver.publish_and_wait(camera, driver.make_image(frames[0]), overlays)
    assert np.ptp(overlay.data.reshape(240, 320, 3), axis=2).max() > 100
    driver.retry_until(
        lambda: statuses and "keypoints" in statuses[-1],
        lambda: camera.publish(cdr.serialize(driver.make_image(frames[0]))),
    )
    status = statuses[-1]
    assert float(status["keypoints"]) == len(extractor(frames[0]))
    assert 0 < float(status["network_ms"]) < float(status["network_ms"]) + float(status["core_ms"])
    assert float(status["network_ms"]) + float(status["core_ms"]) < float(status["total_ms"])
