"""The launch files under the real `ros2 launch`, which has no wheels. test_launch_config.py needs none of it."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import cv2
import pytest
from support.bags import make_image_messages, read_bag, write_bag

from superpoint_ros.messages.cdr import get_stamp

pytest.importorskip("launch_ros", reason="needs launch_ros from a ROS 2 distribution")
if not shutil.which("ros2"):
    pytest.skip("needs the ros2 command", allow_module_level=True)
from rclpy.parameter import parameter_value_to_python

LAUNCH_DIRECTORY = Path(__file__).parents[1] / "launch"


@pytest.fixture
def launch(ros, tmp_path):
    def start_launch(file, *arguments, **environment):
        with (tmp_path / "nodes.log").open("ab") as log_file:
            command = ["ros2", "launch", str(LAUNCH_DIRECTORY / file), *arguments]
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                env=os.environ | {"PYTHONUNBUFFERED": "1"} | environment,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
            )
        ros.processes.append(process)
        return process

    return start_launch


def get_parameters(ros, node_name, *names):
    response = ros.call_service(f"{node_name}/get_parameters", "rcl_interfaces/srv/GetParameters", names=names)
    return [parameter_value_to_python(value) for value in response.values]


def write_including_file(directory, file, **arguments):
    """Write a robot's launch file with its own `model` and `autostart`, which prints "alive" every second."""
    (directory / "robot.sh").write_text('while echo alive "$1"; do sleep 1; done')
    passed = "".join(f'<arg name="{name}" value="{value}"/>' for name, value in arguments.items())
    (directory / "robot.launch.xml").write_text(f"""<launch>
        <arg name="model" default="robot.urdf"/>
        <arg name="autostart" default="false"/>
        <group>
            <push-ros-namespace namespace="robot"/>
            <include file="{LAUNCH_DIRECTORY / file}">{passed}</include>
        </group>
        <arg name="threads" default="many"/>
        <executable cmd="sh {directory}/robot.sh $(var threads)" output="screen"/>
    </launch>""")
    return directory / "robot.launch.xml"


@pytest.mark.parametrize("sections", [("/**", "/**/superpoint"), ("/superpoint", "/**")])
def test_arguments_override_params_file_and_unset_ones_do_not(ros, launch, tmp_path, sections):
    values = "{ros__parameters: {max_keypoints: 7, nms_radius: 3}}"
    (tmp_path / "my params.yaml").write_text("".join(f"{section}: {values}\n" for section in sections))
    arguments = "max_keypoints:=50", "detection_threshold:=1e-5", "ratio:=1", "mask:=123", "autostart:=False"
    process = launch("superpoint.launch.py", f"params_file:={tmp_path}/my params.yaml", "max_keypoint:=9", *arguments)
    names = "max_keypoints", "nms_radius", "detection_threshold", "mask"
    assert get_parameters(ros, "/superpoint", *names) == [50, 3, 1e-5, "123"]
    assert get_parameters(ros, "/matcher", "ratio", "autostart") == [1.0, False]
    assert "did you mean max_keypoints?" in ros.log
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 0


@pytest.mark.parametrize(("argument", "cause"), [("model:=nowhere.onnx", "status 1"), ("threads:=0", "threads must")])
def test_a_failure_ends_a_standalone_launch_with_status_1(ros, launch, argument, cause):
    assert launch("superpoint.launch.py", argument).wait(120) == 1
    assert cause in ros.log


def test_an_including_file_shares_no_settings_with_ours(ros, launch, tmp_path):
    launch(write_including_file(tmp_path, "stereo.launch.py", max_keypoints=50))
    names = "model", "autostart", "max_keypoints", "stereo"
    assert get_parameters(ros, "/robot/superpoint", *names) == ["default", True, 50, True]
    ros.wait_for_log("alive many")


@pytest.mark.parametrize("file", ["superpoint.launch.py", "replay.launch.py"])
def test_a_failure_does_not_end_an_including_launch(ros, launch, tmp_path, file):
    process = launch(write_including_file(tmp_path, file, model="nowhere.onnx", bag=tmp_path))
    ros.wait_for_log("sending signal 'SIGINT' to process[matcher_node")
    count = ros.log.count("alive many")
    ros.wait_until(lambda: ros.log.count("alive many") > count + 2, "the robot's process")
    assert process.poll() is None


def test_replay_records_every_frame_and_ends_with_the_bag(ros, launch, tmp_path, frames):
    images = make_image_messages([cv2.resize(frame, (1280, 720)) for frame in frames] * 5)
    bag, output = write_bag(tmp_path / "bag", images), tmp_path / "output"
    assert launch("replay.launch.py", f"bag:={bag}", "image:=/cam/image_raw", f"record:={output}").wait(180) == 0
    recorded = read_bag(output)
    for topic in ("/features", "/tracks"):
        assert [get_stamp(cloud.header) for cloud in recorded[topic]] == [get_stamp(m.header) for _, m in images]


def test_replay_fails_if_frames_are_lost(ros, launch, tmp_path, frames):
    bag = write_bag(tmp_path / "bag", make_image_messages(frames * 5))
    assert (
        launch("replay.launch.py", f"bag:={bag}", "image:=/cam/image_raw", "rate:=99", "queue_size:=1").wait(180) == 1
    )
    assert "of 40 frames" in ros.log


def test_replay_fails_with_the_player(ros, launch, tmp_path):
    (tmp_path / "damaged.mcap").write_text("not a bag")
    assert launch("replay.launch.py", f"bag:={tmp_path}/damaged.mcap").wait(180) == 1
    assert "ros2 bag play exited with status" in ros.log
    (tmp_path / "nodes.log").write_text("")  # the player's own traceback is not ours


@pytest.mark.parametrize("parameters", ["{model: nowhere.onnx}", "{max_keypoints: 0}"])
def test_a_failed_replay_lets_an_otherwise_empty_launch_end(ros, launch, tmp_path, parameters):
    (tmp_path / "params.yaml").write_text(f"/**/superpoint: {{ros__parameters: {parameters}}}")
    include = f'<include file="{LAUNCH_DIRECTORY}/replay.launch.py"><arg name="bag" value="{tmp_path}"/></include>'
    (tmp_path / "wrapper.launch.xml").write_text(f"<launch>{include}</launch>")
    launch(tmp_path / "wrapper.launch.xml", f"params_file:={tmp_path}/params.yaml").wait(60)
    assert "[ERROR] [superpoint_ros]: node /superpoint" in ros.log
