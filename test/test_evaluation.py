import json
import re
import subprocess
import sys

import cv2
import numpy as np
import pytest
from support.bags import PERIOD, START, make_image_messages, write_bag
from support.outputs import get_true_positions, write_rgbd_dataset, write_stereo_bag
from support.rendering import MATRIX, make_camera_info

from superpoint_ros.evaluation.metrics import Result
from superpoint_ros.evaluation.trajectory_error import compute_drift, score_trajectory
from superpoint_ros.geometry.pose import make_pose
from superpoint_ros.geometry.trajectory import Trajectory
from superpoint_ros.messages import cdr
from superpoint_ros.scenes import moving_scene


def read_results(directory):
    return json.loads((directory / "results.json").read_text())


def test_homography_scores_are_high_for_the_true_homography_and_low_for_a_wrong_one(superpoint, tmp_path):
    image, homography = moving_scene(1, seed=3)[0], np.array([[1.02, 0.05, -9], [-0.04, 0.98, 12], [2e-5, 0, 1]])
    for name, stored_homography in (("right", homography), ("wrong", np.eye(3))):
        (scene := tmp_path / name).mkdir()
        cv2.imwrite(str(scene / "1.png"), image)
        cv2.imwrite(str(scene / "2.png"), cv2.warpPerspective(image, homography, (640, 480)))
        np.savetxt(scene / "H_1_2", stored_homography)
    status, text = superpoint("eval", tmp_path / "right", tmp_path / "wrong", "-o", tmp_path / "out")
    assert status == 0
    assert "repeatability" in text
    right, wrong = (entry["methods"] for entry in read_results(tmp_path / "out")["inputs"])
    assert list(right) == ["default", "orb", "sift"]
    assert min(right["default"][name] for name in ("repeatability", "mma3", "homog")) > 0.6
    assert right["default"]["localization_px"] < 1
    assert right["default"]["matcher_precision"] > 0.95 > 0.05 > wrong["default"]["matcher_precision"]
    assert max(wrong["default"][name] for name in ("mma3", "homog")) < 0.1


def test_poses_in_a_bag_give_pose_accuracy_and_a_trajectory_for_evo(superpoint, tmp_path):
    texture, speeds = moving_scene(1, (1200, 480), seed=4)[0], (21, 12, 6)  # three slabs pass a camera that slides
    views = [np.vstack([texture[160 * i :, s * n :][:160, :640] for i, s in enumerate(speeds)]) for n in range(12)]
    messages = [
        *make_image_messages(views),
        ("/cam/camera_info", make_camera_info(header=cdr.make_header(START, "optical"))),
    ]
    for n in range(12):
        position = cdr.make_message("geometry_msgs/msg/Point", x=42 * n / MATRIX[0, 0], y=0.0, z=0.0)
        orientation = cdr.make_message("geometry_msgs/msg/Quaternion", x=0.0, y=0.0, z=0.0, w=1.0)
        pose = cdr.make_message("geometry_msgs/msg/Pose", position=position, orientation=orientation)
        header = cdr.make_header(START + n * PERIOD, "map")
        messages.append(("/truth", cdr.make_message("geometry_msgs/msg/PoseStamped", header=header, pose=pose)))
    bag = write_bag(tmp_path / "slide", messages)
    assert superpoint("eval", bag, "--ground-truth", "/truth", "-c", "default", "-o", tmp_path / "out")[0] == 0
    assert read_results(tmp_path / "out")["summary"]["default"]["pose"] > 0.9
    assert "all its step lengths from the ground truth" in (tmp_path / "out/report.html").read_text()
    trajectory = pytest.importorskip("evo.tools.file_interface").read_tum_trajectory_file(
        tmp_path / "out/slide-default.tum"
    )
    assert trajectory.check()[0]
    np.testing.assert_allclose(trajectory.positions_xyz[-1], [1.1, 0, 0], atol=0.05)


def test_without_ground_truth_it_finds_the_weakest_frame_and_keeps_names_as_text(superpoint, tmp_path, image_directory):
    cv2.imwrite(str(image_directory / "frame11.png"), np.zeros((240, 320), np.uint8))
    image_directory = image_directory.rename(tmp_path / "<script>[red]$x$")
    status, text = superpoint(
        "eval", image_directory, "-c", "default", "-c", "profile=A65V1,max_size=200", "-o", tmp_path / "out"
    )
    assert status == 0
    assert image_directory.name in text
    scores = read_results(tmp_path / "out")["inputs"][0]["methods"]["default"]
    assert scores["weakest_frames"][0]["name"] == "frame11.png"
    assert scores["median_track"] >= 2
    assert scores["coverage"] > 0.5
    page = (tmp_path / "out/report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}


def test_matcher_settings_and_klt_are_compared(superpoint, tmp_path, image_directory):
    methods = "ratio=0.9", "ratio=0.2", "max_tracks=30", "klt,max_tracks=30"
    assert superpoint("eval", image_directory, *(f"-c{method}" for method in methods), "-o", tmp_path / "out")[0] == 0
    default, strict, limited, klt = read_results(tmp_path / "out")["inputs"][0]["methods"].values()
    assert strict["tracks"] < 0.8 * default["tracks"]
    assert 20 < limited["tracks"] <= 33
    assert 20 < klt["tracks"] <= 30
    assert klt["median_track"] >= 6
    status, text = superpoint("eval", image_directory, "-c", "queue_size=3", "-o", tmp_path / "other")
    assert status == 1
    assert "no setting 'queue_size'" in text


def test_the_metric_error_equals_evos_and_the_trajectory_equals_extracts(superpoint, tmp_path):
    dataset = write_rgbd_dataset(tmp_path / "in")
    flags = "--depth", "-cdefault", "-corb", "-cklt"
    assert superpoint("eval", dataset, *flags, "-o", tmp_path / "out")[0] == 0
    methods = read_results(tmp_path / "out")["inputs"][0]["methods"]
    for metrics in methods.values():
        assert metrics["lost_frames"] == 0
        assert metrics["ate_rmse_m"] < 0.02
        assert "odometry_rmse_m" not in metrics
    true_file = (dataset / "groundtruth.txt").rename(tmp_path / "true.tum")
    assert superpoint("extract", dataset, "-o", tmp_path / "out.tum")[0] == 0
    assert (tmp_path / "out.tum").read_text() == (tmp_path / "out/in-default.tum").read_text()
    read_file = pytest.importorskip("evo.tools.file_interface").read_tum_trajectory_file
    estimate, ground_truth = read_file(tmp_path / "out.tum"), read_file(true_file)
    estimate.align(ground_truth)
    expected = np.sqrt(np.mean(np.sum((estimate.positions_xyz - ground_truth.positions_xyz) ** 2, axis=1)))
    assert methods["default"]["ate_rmse_m"] == pytest.approx(expected, abs=1e-6)


def test_stereo_klt_gives_a_trajectory_without_ground_truth(superpoint, tmp_path):
    assert superpoint("eval", write_stereo_bag(tmp_path / "in"), "--stereo", "-cklt", "-o", tmp_path / "out")[0] == 0
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out/in-klt.tum")[:, 1:4], get_true_positions(), atol=0.02)


def test_a_scale_error_counts_and_a_rigid_motion_does_not():
    true_poses = np.array([make_pose(np.eye(3), [x, 0, 0]) for x in np.linspace(-5, 5, 101)])
    poses = true_poses.copy()
    poses[:, :3, 3] *= 1.02
    offset = make_pose(cv2.Rodrigues(np.array([0.3, -1, 2]))[0], [4, 5, 6])
    stamps, result = [index * PERIOD for index in range(101)], Result()
    score_trajectory(result, Trajectory(stamps, offset @ poses), Trajectory(stamps, true_poses))
    expected = {"ate_rmse_m": 0.02 * true_poses[:, 0, 3].std(), "drift_percent": 2, "drift_deg_per_m": 0}
    assert result.metrics == pytest.approx(expected, abs=1e-6)
    assert compute_drift(poses[:1], true_poses[:1])["drift_percent"] is None


def test_it_agrees_with_the_yardstick(superpoint, data, tmp_path):
    with subprocess.Popen([sys.executable, data.parent / "tools/yardstick.py"], stdout=subprocess.PIPE) as yardstick:
        assert (
            superpoint("eval", data / "homography", data / "sequences", "-c", "default", "-o", tmp_path / "out")[0] == 0
        )
        expected = json.loads(yardstick.communicate()[0])
    for name in ("overall", "match", "mma3", "homog", "pose"):
        assert read_results(tmp_path / "out")["summary"]["default"][name] == pytest.approx(expected[name], abs=0.01)
