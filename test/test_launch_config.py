import importlib
import json
from pathlib import Path

import numpy as np
import pytest
from support.bags import make_image_messages, write_bag

from superpoint_ros.errors import SuperPointError
from superpoint_ros.settings.groups import GROUPS

pytest.importorskip("rclpy", reason="needs rclpy")
from superpoint_ros.nodes import launch_config
from superpoint_ros.nodes.launch_config import EXTRACTOR, MATCHER, MONO, ODOMETRY, RGBD, STEREO, LaunchSpec
from superpoint_ros.nodes.replay_plan import REPLAY_SPEC, ReplayPlan

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def use_source_tree_as_share_directory(monkeypatch):
    monkeypatch.setattr(launch_config, "get_package_share_directory", lambda _package: ROOT)


@pytest.fixture
def bag(tmp_path):
    image = np.zeros((8, 8), np.uint8)
    counts = {"/left": 5, "/right": 4, "/features": 1}
    return write_bag(tmp_path / "bag", [m for t, n in counts.items() for m in make_image_messages([image] * n, t)])


def resolve_config(spec, inherited=None, **passed):
    passed = {name: str(value) for name, value in passed.items()}
    return spec.resolve_config(passed, (inherited or {}) | passed)


@pytest.mark.parametrize(
    ("node", "class_name"), [(EXTRACTOR, "Extractor"), (MATCHER, "Matcher"), (ODOMETRY, "Odometry")]
)
def test_each_description_lists_the_settings_of_its_node(node, class_name):
    module = importlib.import_module(f"superpoint_ros.nodes.{class_name.lower()}_node")
    assert set(node.settings_groups) == set(getattr(module, f"{class_name}Node").settings_groups)


def test_every_setting_is_an_argument_and_only_a_set_one_overrides_params_file():
    spec = LaunchSpec((RGBD,))
    names = [argument.name for argument in spec.list_arguments()]
    assert {name for group in GROUPS for name in group.get_names()} <= set(names)
    config = resolve_config(spec, max_keypoints=50, ratio="1", lossless="True", model="123", threads="")
    common = {"lossless": True, "stereo": False, "use_sim_time": False}
    assert config.get_node_parameters(EXTRACTOR) == common | {"max_keypoints": 50, "model": "123"}
    assert config.get_node_parameters(MATCHER) == common | {"ratio": 1.0, "rgbd": True}


def test_an_including_file_passes_on_topics_but_not_its_own_settings():
    inherited = {"model": "robot.urdf", "autostart": "false", "odometry": "wheels", "ros_namespace": "/robot"}
    inherited |= {"image": "cam/image_raw/compressed", "depth": "/depth/image/compressedDepth", "use_sim_time": "True"}
    config = resolve_config(LaunchSpec((RGBD,)), inherited, namespace="front")
    assert config.nodes == [EXTRACTOR, MATCHER]
    assert config.get_node_parameters(EXTRACTOR) == {"stereo": False, "use_sim_time": True}
    assert config.resolve_name("camera_info") == "/robot/front/cam/camera_info"
    assert config.resolve_name("depth_camera_info") == "/depth/camera_info"


@pytest.mark.parametrize(
    ("mode", "arguments", "cause"),
    [
        (MONO, {"max_keypoints": "many"}, "max_keypoints must be"),
        (MONO, {"params_file": "~nobody_has_this_name/params.yaml"}, "does not exist"),
        (MONO, {"rviz": "maybe"}, "rviz must be true or false"),
        (STEREO, {"odometry": "true", "matcher": "false"}, "needs matcher"),
        (STEREO, {"rgbd": "true"}, "needs rgbd.launch.py"),
    ],
)
def test_an_invalid_argument_names_its_cause(mode, arguments, cause):
    with pytest.raises(SuperPointError, match=cause):
        resolve_config(LaunchSpec((mode,)), **arguments)


def test_a_misspelled_argument_is_reported():
    (warning,) = LaunchSpec((MONO,)).describe_unknown_arguments({"max_keypoint": "5", "image": "x"})
    assert "did you mean max_keypoints?" in warning


@pytest.mark.parametrize(
    ("arguments", "mode", "frame_count"),
    [
        ({"image": "left"}, MONO, 5),
        ({"left_image": "/left", "right_image": "/right", "odometry": "true"}, STEREO, 4),
        ({"image": "/left", "depth": "/right", "odometry": "true"}, RGBD, 5),
    ],
)
def test_replay_selects_the_sensors_and_plays_their_topics_reliably(bag, tmp_path, arguments, mode, frame_count):
    config = resolve_config(REPLAY_SPEC, bag=bag, **arguments)
    plan = ReplayPlan(config)
    assert (config.sensor_mode, plan.frame_count, ODOMETRY in config.nodes) == (mode, frame_count, mode != MONO)
    assert config.get_node_parameters(EXTRACTOR).items() >= {"lossless": True, "autostart": False}.items()
    command = plan.make_player_command(tmp_path)
    overrides = json.loads(Path(command[command.index("--qos-profile-overrides-path") + 1]).read_text())
    assert set(overrides) == {"/left", "/camera_info"} | (set() if mode == MONO else {"/right"})
    assert all(profile["reliability"] == "reliable" for profile in overrides.values())
    if mode != STEREO:  # the bag's own /features is not played
        assert command[command.index("--topics") + 1 :] == ["/left", "/right", "--clock"]


def test_replay_refuses_bad_arguments_before_it_starts(bag):
    for arguments, cause in [
        ({"bag": bag / "missing"}, "does not exist"),
        ({"image": "/typo"}, "no message on /typo: set image. Topics: /left, /right"),
        ({"rate": "0"}, "rate must be"),
        ({"record": bag}, "already exists"),
        ({"odometry": "true"}, "needs a second camera"),
        ({"depth": "/right", "right_image": "/right"}, "exclude each other"),
    ]:
        with pytest.raises(SuperPointError, match=cause):
            ReplayPlan(resolve_config(REPLAY_SPEC, **{"bag": bag, "image": "/left"} | arguments))


def test_replay_compares_the_counters_with_the_bag(bag):
    plan = ReplayPlan(resolve_config(REPLAY_SPEC, bag=bag, image="/left"))
    complete = {"processed": "5", "skipped": "0", "dropped": "0", "bad": "0", "internal_errors": "0"}
    assert not plan.describe_losses({"/superpoint": complete, "/matcher": complete})
    losses = plan.describe_losses({"/superpoint": complete, "/matcher": complete | {"processed": "3", "bad": "1"}})
    assert losses == "/matcher processed 3 of 5 frames (0 dropped, 1 failed)"
