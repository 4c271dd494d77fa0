import pytest

from superpoint_ros.errors import InputError, SettingError
from superpoint_ros.io.parameter_file import read_parameter_file


def make_section(node, **parameters):
    return f"{node}:\n  ros__parameters:\n" + "".join(f"    {name}: {value}\n" for name, value in parameters.items())


def read_text(directory, text, names=None):
    (directory / "p.yaml").write_text(text)
    return read_parameter_file(directory / "p.yaml", names)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            make_section("/robot/superpoint", max_keypoints=5) + make_section("/**", max_keypoints=9),
            {"max_keypoints": 5},
        ),
        (
            make_section("front", max_keypoints=5) + make_section("tracker", ratio=0.5),
            {"max_keypoints": 5, "ratio": 0.5},
        ),
        ("robot:\n  matcher:\n    ros__parameters:\n      ratio: 5e-1\n      use_sim_time: true\n", {"ratio": 0.5}),
        (make_section("matcher", ratio=0.5, **{"qos_overrides./tracks.publisher.depth": 3}), {"ratio": 0.5}),
        (make_section("superpoint") + make_section("matcher", ratio=0.5), {"ratio": 0.5}),
    ],
)
def test_sections_are_merged(tmp_path, text, expected):
    assert read_text(tmp_path, text) == expected


def test_nodes_may_differ_in_settings_that_the_command_does_not_use(tmp_path):
    text = make_section("superpoint", queue_size=5, max_keypoints=7) + make_section("matcher", queue_size=6)
    assert read_text(tmp_path, text, ["max_keypoints"]) == {"max_keypoints": 7}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no 'ros__parameters' section"),
        ("max_keypoints: 5", "'max_keypoints' is not in a 'ros__parameters' section"),
        (make_section("superpoint_node", model="tiny") + make_section("matcher"), "'superpoint_node' would be ignored"),
        (make_section("matcher") + "superpoint:\n  ros_parameters:\n    model: tiny\n", "superpoint/ros_parameters"),
        (make_section("matcher") + "  ratio: 0.5\n", "'matcher/ratio' is not in"),
        (make_section("superpoint", max_keypoint=5), "did you mean 'max_keypoints'"),
        (make_section("left/superpoint", max_size=5) + make_section("right/superpoint", max_size=6), "5 and 6"),
        ("superpoint: [", "not valid YAML"),
    ],
)
def test_nothing_in_the_file_is_ignored(tmp_path, text, expected_message):
    with pytest.raises((SettingError, InputError), match=expected_message):
        read_text(tmp_path, text)
