import time
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.bags import KINDS, PERIOD, START, make_image_messages, read_bag, write_bag
from support.features import assert_features_equal
from support.outputs import count_frames, read_contents
from support.rendering import make_camera_info

from superpoint_ros import Camera, Extractor, Matcher, images, read_cloud, read_features
from superpoint_ros.messages import cdr
from superpoint_ros.messages.features_info import FeaturesInfo


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_bag_gives_the_apis_features_under_the_original_stamps(
    superpoint, tmp_path, frames, extractor, kind
):
    bag = write_bag(tmp_path / "in", make_image_messages(frames), kind)
    assert superpoint("extract", bag, "-o", tmp_path / "out")[0] == 0
    topics = read_bag(tmp_path / "out")
    assert len(topics["/features_info"]) == 1
    for index, (cloud, frame) in enumerate(zip(topics["/features"], frames, strict=True)):
        assert (cdr.get_stamp(cloud.header), cloud.header.frame_id) == (START + index * PERIOD, "optical")
        assert_features_equal(read_features(cloud), extractor(frame))


def test_a_split_bag_is_read_completely_and_one_of_its_files_alone(superpoint, tmp_path, frames):
    (bag := tmp_path / "split").mkdir()
    for number, part in ((9, slice(3)), (10, slice(3, None))):
        next(write_bag(tmp_path / str(number), make_image_messages(frames)[part]).glob("*.db3")).rename(
            bag / f"split_{number}.db3"
        )
    assert superpoint("extract", bag, "-o", tmp_path / "out")[0] == 0
    assert [cdr.get_stamp(c.header) - START for c in read_bag(tmp_path / "out")["/features"]] == [
        n * PERIOD for n in range(8)
    ]
    assert "3 frames written" in superpoint("extract", bag / "split_9.db3", "-o", tmp_path / "part")[1]


@pytest.mark.parametrize("kind", ["ros1", "mcap"])
def test_tracks_are_added_and_other_topics_are_copied(superpoint, tmp_path, frames, kind):
    info = make_camera_info(header=cdr.make_header(START, "optical"), width=320, height=240)
    other_messages = [("/cam/camera_info", info)] if kind == "mcap" else []
    bag = write_bag(tmp_path / "in", make_image_messages(frames) + other_messages, kind)
    assert superpoint("extract", bag, "-o", tmp_path / "out", "--tracks", "--copy-topics")[0] == 0
    topics = read_bag(tmp_path / "out")
    np.testing.assert_array_equal(topics["/cam/image_raw"][3].data, frames[3].ravel())
    assert len(topics.get("/cam/camera_info", [])) == len(other_messages)
    tracks, features = read_cloud(topics["/tracks"][-1]), read_features(topics["/features"][-1])
    assert tracks["age"].max() == len(frames) - 1
    np.testing.assert_array_equal(features.keypoints[tracks["index"], 0], tracks["x"])


def test_output_bytes_depend_neither_on_the_time_nor_on_parallelism(superpoint, tmp_path, image_directory):
    outputs = {tmp_path / "out": ["--tracks"], tmp_path / "out.h5": [], tmp_path / "out.db": []}
    expected = {}
    for output, flags in outputs.items():
        assert superpoint("extract", image_directory, "-o", output, *flags, "--jobs", 1, "--threads", 2)[0] == 0
        expected[output] = read_contents(output)
    time.sleep(1)  # a creation time in a file would now differ
    for output, flags in outputs.items():
        assert superpoint("extract", image_directory, "-o", output, *flags, "--jobs", 3, "--force")[0] == 0
        assert read_contents(output) == expected[output]


def test_max_tracks_gives_the_matchers_tracks_with_all_fields(superpoint, tmp_path, frames, extractor):
    info = make_camera_info(header=cdr.make_header(START, "optical"), width=320, height=240)
    bag = write_bag(tmp_path / "in", [("/cam/camera_info", info), *make_image_messages(frames)])
    assert superpoint("extract", bag, "-o", tmp_path / "out", "--max-tracks", 40)[0] == 0
    topics, matcher = read_bag(tmp_path / "out"), Matcher(Camera.from_info(info), max_tracks=40)
    for index, (cloud, frame) in enumerate(zip(topics["/tracks"], frames, strict=True)):
        rows, expected = read_cloud(cloud), matcher(extractor(frame), (START + index * PERIOD) / 1e9)
        np.testing.assert_array_equal(rows["id"], expected.ids)
        np.testing.assert_array_equal(rows["normalized_x"], expected.normalized[:, 0])
        np.testing.assert_allclose(rows["velocity_y"], expected.velocities[:, 1], rtol=1e-4)
    assert 30 <= len(rows) <= 44
    steerers = FeaturesInfo.from_message(topics["/features_info"][0]).steerers
    np.testing.assert_array_equal(steerers, extractor(frames[0]).steerers)


def test_a_missing_calibration_is_reported(superpoint, tmp_path, image_directory, caplog):
    assert superpoint("extract", image_directory, "-o", tmp_path / "out", "--tracks")[0] == 0
    assert "--camera" in caplog.text


def test_a_programming_error_is_not_a_bad_frame_and_the_frames_so_far_are_saved(
    superpoint, tmp_path, image_directory, frames, monkeypatch, caplog
):
    def rotate_or_fail(image, _orientation):
        if np.array_equal(image, frames[5]):
            raise ValueError("a bug")
        return image

    monkeypatch.setattr(images, "rotate_upright", rotate_or_fail)
    with pytest.raises(ValueError, match="a bug"):
        superpoint("extract", image_directory, "-o", tmp_path / "out")
    assert "skipped" not in caplog.text
    assert count_frames(tmp_path / "out.partial") == 5


def test_flags_override_the_nodes_parameter_file(superpoint, tmp_path, image_directory, frames):
    text = "\ufeff/robot/superpoint:\r\n  ros__parameters:\r\n    max_keypoints: 70\r\n    profile: A65V1\r\n"
    (tmp_path / "p.yaml").write_text(text + "    detection_threshold: 5e-4\r\n    autostart: off\r\n", newline="")
    options = "--params", tmp_path / "p.yaml", "--max-keypoints", 30
    assert superpoint("extract", image_directory, "-o", tmp_path / "out", *options)[0] == 0
    expected = Extractor(max_keypoints=30, profile="A65V1", detection_threshold=0.0005)(frames[0])
    assert_features_equal(read_features(read_bag(tmp_path / "out")["/features"][0]), expected)


def test_several_image_topics_are_listed(superpoint, tmp_path, frames):
    bag = write_bag(tmp_path / "in", make_image_messages(frames, "/left") + make_image_messages(frames[:2], "/right"))
    status, text = superpoint("extract", bag, "-o", tmp_path / "out")
    assert status == 1
    assert all(word in text for word in ("/left", "/right", "--topic"))
    assert "2 frames written" in superpoint("extract", bag, "-o", tmp_path / "out", "--topic", "right")[1]


def test_bad_frames_make_a_partial_result_and_only_bad_ones_a_failure(superpoint, tmp_path, frames):
    messages = make_image_messages(frames)
    messages[2] = messages[2][0], replace(messages[2][1], encoding="h264")
    status, text = superpoint("extract", write_bag(tmp_path / "some", messages), "-o", tmp_path / "out")
    assert (status, count_frames(tmp_path / "out")) == (3, 7)
    assert "is partial" in text
    status, text = superpoint("extract", write_bag(tmp_path / "all", messages[2:3]), "-o", tmp_path / "none")
    assert (status, (tmp_path / "none").exists()) == (1, False)
    assert "unknown encoding 'h264'" in text


@pytest.mark.parametrize("kind", ["sqlite3", "mcap", "ros1"])
def test_a_truncated_bag_gives_its_remaining_frames(superpoint, tmp_path, frames, kind):
    bag = write_bag(tmp_path / "in", make_image_messages(frames * 5), kind)
    file = max(bag.iterdir(), key=lambda file: file.stat().st_size) if bag.is_dir() else bag
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    status, text = superpoint("extract", bag, "-o", tmp_path / "out")
    assert "truncated" in text
    assert status == 3
    assert 10 < count_frames(tmp_path / "out") < 40


def test_a_video_is_read_to_its_end(superpoint, tmp_path, frames):
    video = cv2.VideoWriter(str(tmp_path / "in.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, (320, 240), False)
    for frame in frames:
        video.write(frame)
    video.release()
    assert superpoint("extract", tmp_path / "in.avi", "-o", tmp_path / "out")[0] == 0
    stamps = [cdr.get_stamp(cloud.header) for cloud in read_bag(tmp_path / "out")["/features"]]
    assert stamps == [index * 40_000_000 for index in range(8)]


def test_every_real_bag_gives_features_or_names_the_cause(superpoint, data, tmp_path):
    for bag in sorted((data / "bags").iterdir()):
        status, text = superpoint("extract", bag, "-o", tmp_path / bag.stem)
        topics = [line.split()[0] for line in text.splitlines()[1:]] if "several image topics" in text else []
        runs = [superpoint("extract", bag, "-o", tmp_path / bag.stem, "--force", "--topic", t) for t in topics]
        for status, text in runs or [(status, text)]:  # noqa: B020
            if "no_images" in bag.name or "compresseddepth" in bag.name:
                assert status == 1
                assert ("no image topic" if "no_images" in bag.name else "depth map") in text
            else:
                assert status == 0, text
                assert count_frames(tmp_path / bag.stem)
