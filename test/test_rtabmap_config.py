from pathlib import Path

import pytest

from superpoint_ros.errors import SettingError

pytest.importorskip("rclpy", reason="needs rclpy")
from superpoint_ros.nodes import launch_config
from superpoint_ros.nodes.launch_config import MATCHER, ODOMETRY
from superpoint_ros.nodes.rtabmap_config import RTABMAP_SPEC, list_rtabmap_parameters


@pytest.fixture
def resolve(monkeypatch):
    monkeypatch.setattr(launch_config, "get_package_share_directory", lambda _package: Path(__file__).parents[1])
    return lambda **arguments: RTABMAP_SPEC.resolve_config(arguments, arguments)


@pytest.mark.parametrize(("topic", "mode"), [("depth", "rgbd"), ("right_image", "stereo")])
def test_rtabmap_reads_our_features_and_odometry(resolve, topic, mode):
    config = resolve(**{topic: "/camera/second"})
    assert config.get_node_parameters(MATCHER).items() >= {mode: True, "publish_rgbd_image": True}.items()
    assert ODOMETRY in config.nodes
    assert config.get_node_parameters(ODOMETRY)["publish_tf"] is True
    (parameters,) = list_rtabmap_parameters(config, "robot")
    expected = {"frame_id": "robot", "subscribe_rgbd": True, "approx_sync": False, "Mem/UseOdomFeatures": "true"}
    assert parameters.items() >= expected.items()
    assert parameters["Kp/DetectorStrategy"] == parameters["Vis/FeatureType"]


def test_other_odometry_is_paired_by_approximate_stamps_and_a_parameter_file_overrides(resolve, tmp_path):
    path = tmp_path / "rtabmap.yaml"
    config = resolve(odometry="false", rtabmap_params_file=str(path))
    with pytest.raises(SettingError, match="does not exist"):
        list_rtabmap_parameters(config, "robot")
    path.touch()
    defaults, file, _ = list_rtabmap_parameters(config, "robot")
    assert (defaults["approx_sync"], file, ODOMETRY in config.nodes) == (True, str(path), False)
