"""`extract` with stereo and depth: 3-D points, trajectories and the back ends' messages."""

import numpy as np
import pytest
from support.bags import read_bag
from support.outputs import FRAME_COUNT, get_true_positions, render_sequence, write_rgbd_dataset, write_stereo_bag

from superpoint_ros import read_cloud

INPUTS = {"--depth": write_rgbd_dataset, "--stereo": write_stereo_bag}


@pytest.mark.parametrize("flag", INPUTS)
def test_the_output_is_monocular_and_names_the_flag_for_the_unused_sensor(superpoint, tmp_path, flag):
    topic = ["--topic", "/stereo/left/image_rect"] * (flag == "--stereo")
    status, text = superpoint("extract", INPUTS[flag](tmp_path / "in"), "-o", tmp_path / "out", *topic)
    assert status == 0
    assert flag in text
    assert read_bag(tmp_path / "out").keys() == {"/features", "/features_info"}


@pytest.mark.parametrize(("flag", "tolerance"), [("--depth", 0.002), ("--stereo", 0.02)])
def test_points_have_the_true_depth_and_their_tracks_ids(superpoint, tmp_path, flag, tolerance):
    status, text = superpoint("extract", INPUTS[flag](tmp_path / "in"), "-o", tmp_path / "out", flag)
    assert status == 0
    assert ("depth_scale is 5000" in text) == (flag == "--depth")
    topics = read_bag(tmp_path / "out")
    feature_topics = ["/features"] if flag == "--depth" else ["/left/features", "/right/features"]
    assert {len(topics[name]) for name in (*feature_topics, "/tracks", "/points")} == {FRAME_COUNT}
    points, tracks = read_cloud(topics["/points"][-1]), read_cloud(topics["/tracks"][-1])
    true_depths = render_sequence()[2][-1][np.rint(points["v"]).astype(int), np.rint(points["u"]).astype(int)]
    assert np.median(np.abs(points["z"] / true_depths - 1)) < tolerance
    _, point_rows, track_rows = np.intersect1d(points["id"], tracks["id"], return_indices=True)
    assert len(point_rows) > 100
    np.testing.assert_array_equal(points["u"][point_rows], tracks["x"][track_rows])


@pytest.mark.parametrize("flag", INPUTS)
def test_a_trajectory_is_metric_and_needs_no_flag(superpoint, tmp_path, flag):
    assert superpoint("extract", INPUTS[flag](tmp_path / "in"), "-o", tmp_path / "out.tum")[0] == 0
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out.tum")[:, 1:4], get_true_positions(), atol=0.02)


def test_lost_frames_are_omitted_and_make_the_trajectory_partial(superpoint, tmp_path):
    dataset = write_rgbd_dataset(tmp_path / "in", covered_indices=(5, 6))
    status, text = superpoint("extract", dataset, "-o", tmp_path / "out.tum")
    assert status == 3
    assert "lost in 2 of 12 frames" in text
    rows = np.loadtxt(tmp_path / "out.tum")
    np.testing.assert_allclose(rows[:, 0], np.delete(render_sequence()[0].stamps, (5, 6)), atol=1e-6)
    np.testing.assert_allclose(rows[:, 1:4], np.delete(get_true_positions(), (5, 6), axis=0), atol=0.02)


def test_what_is_missing_for_a_trajectory_is_named(superpoint, tmp_path, image_directory):
    (write_rgbd_dataset(tmp_path / "in") / "camera.yaml").unlink()
    for path, expected_word in ((image_directory, "depth"), (tmp_path / "in", "--camera")):
        status, text = superpoint("extract", path, "-o", tmp_path / "out.tum")
        assert status == 1
        assert expected_word in text
    assert not (tmp_path / "out.tum").exists()


@pytest.mark.parametrize("flag", INPUTS)
def test_the_back_ends_messages_agree_with_the_tracks_and_points(superpoint, tmp_path, flag):
    flags = flag, "--publish-vins", "--publish-rgbd-image"
    assert superpoint("extract", INPUTS[flag](tmp_path / "in"), "-o", tmp_path / "out", *flags)[0] == 0
    topics = read_bag(tmp_path / "out")
    assert (len(topics["/feature_tracker/feature"]), len(topics["/rgbd_image"])) == (FRAME_COUNT - 1, FRAME_COUNT)
    tracks, points = read_cloud(topics["/tracks"][-1]), read_cloud(topics["/points"][-1])
    channels = {channel.name: channel.values for channel in topics["/feature_tracker/feature"][-1].channels}
    assert 100 < len(tracks) <= 165
    np.testing.assert_array_equal(channels["u"][channels["camera_id"] == 0], tracks["x"])
    assert channels["camera_id"].any() == (flag == "--stereo")
    message = topics["/rgbd_image"][-1]
    np.testing.assert_array_equal(message.rgb.data, render_sequence()[1][-1].ravel())
    depths = np.array([point.z for point in message.points])
    np.testing.assert_allclose(np.sort(depths[np.isfinite(depths)]), np.sort(points["z"]), rtol=1e-5)


@pytest.mark.parametrize(
    ("flag", "expected_word"), [("--publish-vins", "--camera"), ("--publish-rgbd-image", "--depth")]
)
def test_what_is_missing_for_a_back_end_is_named(superpoint, tmp_path, image_directory, flag, expected_word):
    status, text = superpoint("extract", image_directory, "-o", tmp_path / "out", flag)
    assert status == 1
    assert expected_word in text


def test_a_frame_without_depth_has_tracks_and_a_pose(superpoint, tmp_path):
    listing = write_rgbd_dataset(tmp_path / "in") / "depth.txt"
    listing.write_text("".join(line for line in listing.read_text().splitlines(True) if "/5.png" not in line))
    status, text = superpoint("extract", tmp_path / "in", "-o", tmp_path / "out", "--depth")
    assert status == 0
    assert "1 frames have no right or depth image" in text
    topics = read_bag(tmp_path / "out")
    assert (topics["/points"][5].width, topics["/tracks"][5].width > 100) == (0, True)
    assert "12 poses written" in superpoint("extract", tmp_path / "in", "-o", tmp_path / "out.tum")[1]
