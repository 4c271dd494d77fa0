"""The choice, calibration and pairing of a bag's topics."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from rosbags import rosbag1
from rosbags.typesys import Stores, get_typestore
from support.bags import PERIOD, START, write_bag

from superpoint_ros.errors import InputError
from superpoint_ros.io.sources import Frame, SourceOptions, open_source
from superpoint_ros.io.sources.loading import LoadStatistics, load_frames
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import CAMERA_INFO, make_image_message

STEREO, DEPTH = SourceOptions(sensors="stereo"), SourceOptions(sensors="depth")


def make_image(stamp, value=1, encoding="mono8", frame_id="optical", has_holes=False):
    pixels = np.full((6, 8), value, {"mono8": "u1", "32FC1": "<f4"}.get(encoding, "<u2"))
    pixels[-1] *= not has_holes
    message = make_image_message(cdr.make_header(START + stamp, frame_id), pixels.view(np.uint8))
    return replace(message, width=8, encoding=encoding)


def make_info(focal=10.0, offset=0.0, stamp=0, frame_id="optical", model="plumb_bob"):
    matrix = np.array([[focal, 0, 4], [0, focal, 3], [0, 0, 1]]) * bool(focal)
    roi = cdr.make_message(
        "sensor_msgs/msg/RegionOfInterest", x_offset=0, y_offset=0, width=0, height=0, do_rectify=False
    )
    arrays = {"d": np.zeros(5), "k": matrix.ravel(), "r": np.eye(3).ravel(), "p": np.c_[matrix, [offset, 0, 0]].ravel()}
    header = cdr.make_header(START + stamp, frame_id)
    sizes = {"width": 8, "height": 6, "binning_x": 0, "binning_y": 0}
    return cdr.make_message(CAMERA_INFO, header=header, distortion_model=model, roi=roi, **sizes, **arrays)


def make_transform(x):
    translation = cdr.make_message("geometry_msgs/msg/Vector3", x=x, y=0.0, z=0.0)
    rotation = cdr.make_message("geometry_msgs/msg/Quaternion", x=0.0, y=0.0, z=0.0, w=1.0)
    return cdr.make_message("geometry_msgs/msg/Transform", translation=translation, rotation=rotation)


def load_all(path, options):
    statistics = LoadStatistics()
    with closing(open_source(path, options)) as source:
        return list(load_frames(source.iter_frames(), statistics)), statistics


@pytest.mark.parametrize(
    ("topic", "encoding", "has_holes", "is_depth"),
    [
        ("/camera/depth/image_rect_raw", "16UC1", False, True),
        ("/camera/aligned_depth_to_color/image_raw", "mono16", False, True),
        ("/zed/depth/depth_registered", "32FC1", False, True),
        ("/camera/depth/image", "mono8", False, True),
        ("/tof/image", "16UC1", True, True),
        ("/boson/image", "16UC1", False, False),
        ("/depth_camera/ir/image_raw", "16UC1", True, False),
        ("/depth_camera/image_raw", "mono8", False, False),
        ("/rgb_to_depth/image_raw", "mono8", True, False),
    ],
)
def test_a_depth_topic_is_never_the_default_image(tmp_path, topic, encoding, has_holes, is_depth):
    bag = write_bag(tmp_path / "in", [(topic, make_image(0, 9, encoding, has_holes=has_holes))])
    assert len(load_all(bag, SourceOptions(topic))[0]) == 1
    if is_depth:
        with pytest.raises(InputError, match="only a depth map"):
            open_source(bag)
    else:
        assert len(load_all(bag, SourceOptions())[0]) == 1


def test_the_first_nonzero_calibration_counts_and_a_missing_one_is_reported(tmp_path, caplog):
    messages = [("/cam/image", make_image(0)), ("/cam/camera_info", make_info(focal=0))]
    with closing(open_source(write_bag(tmp_path / "zero", messages))) as source:
        assert source.load_camera() is None
    assert "no calibration on /cam/camera_info (K is zero)" in caplog.text
    with closing(
        open_source(write_bag(tmp_path / "late", [*messages, ("/cam/camera_info", make_info(stamp=1))]))
    ) as source:
        assert source.load_camera().focal == 10


def make_stereo_messages(left_stamps, right_stamps, offset=-1.0):
    messages = [("/left/camera_info", make_info()), ("/right/camera_info", make_info(offset=offset))]
    for side, stamps in (("left", left_stamps), ("right", right_stamps)):
        messages += [(f"/{side}/image_rect", make_image(stamp, i, frame_id=side)) for i, stamp in enumerate(stamps)]
    return messages


@pytest.mark.parametrize("kind", ["ros1", "sqlite3", "mcap"])
def test_stereo_frames_are_paired_by_stamp_and_none_is_lost(tmp_path, kind):
    stamps = [index * PERIOD for index in range(5)]
    bag = write_bag(
        tmp_path / "in", make_stereo_messages(stamps, [stamps[0] + 10**6, stamps[2], stamps[3] - 10**6]), kind
    )
    frames, statistics = load_all(bag, STEREO)
    assert [None if f.right_image is None else f.right_image[0, 0] for f in frames] == [0, None, 1, 2, None]
    assert (statistics.unpaired_count, statistics.incomplete_reason) == (2, "")
    with closing(open_source(bag, STEREO)) as source:
        assert source.load_stereo_calibration().right.baseline == 0.1
        assert [isinstance(item, Frame) for item in source.iter_messages()].count(False) == 10
    with closing(open_source(bag, SourceOptions("/left/image_rect"))) as source:
        assert "/right/image_rect is not used: pass --stereo" in source.describe_unused_sensors()


@pytest.mark.parametrize(
    ("left_stamps", "right_stamps", "cause"),
    [([0, 0, 0], [0, 0], "same header.stamp"), ([0, PERIOD], [PERIOD // 3], "stereo_tolerance")],
)
def test_stamps_that_cannot_be_paired_are_an_error(tmp_path, left_stamps, right_stamps, cause):
    frames, statistics = load_all(write_bag(tmp_path / "in", make_stereo_messages(left_stamps, right_stamps)), STEREO)
    assert [loaded.right_image for loaded in frames] == [None] * len(left_stamps)
    assert cause in statistics.incomplete_reason


def test_tf_static_gives_the_pose_that_the_calibration_lacks(tmp_path):
    messages = make_stereo_messages([0], [0], offset=0)
    with pytest.raises(InputError, match="/tf_static"):
        open_source(write_bag(tmp_path / "without", messages), STEREO)
    for child, x in (("left", 0.25), ("right", 0.375)):
        header = cdr.make_header(START, "base_link")
        entry = cdr.make_message(
            "geometry_msgs/msg/TransformStamped", header=header, child_frame_id=child, transform=make_transform(x)
        )
        message = cdr.make_message("tf2_msgs/msg/TFMessage", transforms=[entry])
        message.header = header  # write_bag sorts by it
        messages.append(("/tf_static", message))
    with closing(open_source(write_bag(tmp_path / "with", messages), STEREO)) as source:
        assert source.load_stereo_calibration().right_from_left[:3, 3].tolist() == [-0.125, 0, 0]


def test_the_registered_depth_topic_is_chosen_and_another_is_refused(tmp_path):
    messages = [("/color/camera_info", make_info()), ("/depth/camera_info", make_info(focal=12))]
    for index in range(3):
        messages.append(("/color/image_raw", make_image(index * PERIOD)))
        messages.append(("/depth/image_raw", make_image(index * PERIOD, 9, "16UC1")))
    with pytest.raises(InputError, match=r"/depth/image_raw: the depth is not registered.*fx"):
        open_source(write_bag(tmp_path / "unregistered", messages), DEPTH)
    for index in (0, 2):
        messages.append(
            ("/aligned_depth_to_color/image_raw", make_image(index * PERIOD + 10**7, 1500 + index, "16UC1"))
        )
    frames, _ = load_all(write_bag(tmp_path / "registered", messages), DEPTH)
    depths = [None if loaded.depth is None else loaded.depth[0, 0] for loaded in frames]
    assert depths == [1.5, None, pytest.approx(1.502)]


def test_a_realsense_viewer_bag_gives_its_calibration_extrinsics_and_depth_unit(tmp_path):
    sensor, typestore = "/device_0/sensor_0", get_typestore(Stores.ROS1_NOETIC)
    messages = {f"{sensor}/option/Depth Units/value": cdr.make_message("std_msgs/msg/Float32", data=0.0001)}
    for stream, encoding, x in (("Depth_0", "mono16", 0), ("Infrared_1", "mono8", 0), ("Infrared_2", "mono8", 0.05)):
        messages[f"{sensor}/{stream}/info/camera_info"] = make_info(model="Brown Conrady")
        messages[f"{sensor}/{stream}/tf/0"] = make_transform(x)
        messages[f"{sensor}/{stream}/image/data"] = make_image(0, 250, encoding)
    with rosbag1.Writer(bag := tmp_path / "viewer.bag") as writer:
        for topic, message in messages.items():
            data = bytes(cdr.get_cdr_typestore().cdr_to_ros1(cdr.serialize(message), message.__msgtype__))
            trailer = bytes(4) if topic.endswith("/data") else b""  # librealsense's undeclared depth_units
            writer.write(writer.add_connection(topic, message.__msgtype__, typestore=typestore), 1, data + trailer)
    with closing(open_source(bag, STEREO)) as source:
        left, _, _, right_from_left = source.load_stereo_calibration()
    assert (left.focal, right_from_left[0, 3]) == (10, -0.05)
    (loaded,), _ = load_all(bag, replace(DEPTH, topic=f"{sensor}/Infrared_1/image/data"))
    assert loaded.depth[0, 0] == pytest.approx(0.025)


def test_a_pose_topic_gives_a_trajectory_without_its_invalid_poses(tmp_path):
    messages = [("/image", make_image(0))]
    for index, x in enumerate((1.0, np.nan, 3.0)):
        fields = {"header": cdr.make_header(START + index, "map"), "child_frame_id": "", "transform": make_transform(x)}
        messages.append(("/mocap", cdr.make_message("geometry_msgs/msg/TransformStamped", **fields)))
    with closing(open_source(write_bag(tmp_path / "in", messages))) as source:
        trajectory = source.read_poses("mocap")
    assert (trajectory.stamps, trajectory.poses[:, 0, 3].tolist()) == ([START, START + 2], [1, 3])
