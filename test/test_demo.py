import re

import cv2
import pytest

from superpoint_ros.cli import demo


@pytest.fixture
def run_demo(superpoint, tmp_path, monkeypatch):
    def run(*arguments, with_ros):
        if not with_ros:
            monkeypatch.setattr(demo, "find_spec", lambda name: None)
        monkeypatch.setattr(demo, "FRAME_COUNT", 8)
        monkeypatch.chdir(tmp_path)
        status, text = superpoint("demo", *arguments)
        assert status == 0, text
        assert ("over DDS" if with_ros else "Python API") in text
        return text

    return run


@pytest.mark.parametrize("with_ros", [True, False])
def test_the_demo_saves_keypoints_and_an_accurate_path(run_demo, tmp_path, with_ros):
    if with_ros:
        pytest.importorskip("rclpy", reason="needs rclpy")
    text = run_demo(with_ros=with_ros)
    assert float(re.search(r"RMS error of ([\d.]+) mm", text)[1]) < 5
    assert cv2.imread(str(tmp_path / "superpoint_demo.png")).shape == (480, 640, 3)
    assert cv2.imread(str(tmp_path / "superpoint_demo_odometry.png")).shape == (480, 1120, 3)


def test_the_demo_reads_an_input_and_overwrites_no_file(run_demo, tmp_path, frames):
    path = tmp_path / "superpoint_demo.png"
    cv2.imwrite(str(path), frames[0])
    content = path.read_bytes()
    assert "superpoint_demo-2.png" in run_demo(path, with_ros=False)
    assert path.read_bytes() == content
    assert cv2.imread(str(tmp_path / "superpoint_demo-2.png")).shape == (240, 320, 3)
