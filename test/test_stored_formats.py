"""What users stored with a release opens in every later one. The files in stored/ never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.bags import read_bag

from superpoint_ros import Extractor, Matcher, read_cloud, read_features
from superpoint_ros.messages.features_info import FeaturesInfo

STORED = Path(__file__).parent / "stored"
BASE_V1 = "superpoint-ros-f865f8fdbf47"


@pytest.mark.parametrize(("model", "space"), [("base-v1", BASE_V1), ("base-v2", "superpoint-ros-6abad0240d17")])
def test_a_pinned_model_keeps_its_descriptor_space(model, space):
    assert Extractor(model).descriptor_space == space


def test_a_model_file_of_format_1():
    extractor = Extractor(STORED / "model-1.onnx", max_keypoints=20)
    expected = np.load(STORED / "model-1-features.npz")
    features = extractor(expected["image"])
    assert extractor.descriptor_space == expected["descriptor_space"]
    for name in ("keypoints", "scores", "descriptors"):
        np.testing.assert_array_equal(getattr(features, name), expected[name])


def iter_key_paths(document, path=()):
    children = enumerate(document) if isinstance(document, list) else document.items()
    for key, value in children:
        yield (*path, key)
        if isinstance(value, dict) or key in ("inputs", "sections"):
            yield from iter_key_paths(value, (*path, key))


def test_results_of_format_1_keep_their_keys_and_are_recognized_as_ours(superpoint, tmp_path, image_directory):
    pytest.importorskip("matplotlib", reason="needs the report extra")
    output = tmp_path / "report"
    output.mkdir()
    shutil.copy(STORED / "results-1.json", output / "results.json")
    stored = json.loads((output / "results.json").read_text())
    assert superpoint("eval", image_directory, "-o", output, "--model", "base-v1", "--force")[0] == 0
    assert set(iter_key_paths(stored)) <= set(iter_key_paths(json.loads((output / "results.json").read_text())))


def test_a_feature_bag_of_format_1(tmp_path):
    shutil.unpack_archive(STORED / "features-1.tar.gz", tmp_path)
    topics = read_bag(tmp_path / "features-1")
    assert FeaturesInfo.from_message(topics["/features_info"][0]) == FeaturesInfo(BASE_V1, 160, 120)
    first, second = map(read_features, topics["/features"])
    tracks = read_cloud(topics["/tracks"][1])
    assert first.descriptors.shape == (40, 64)
    assert len(Matcher().match(first, second)) > 15
    np.testing.assert_array_equal(second.keypoints[tracks["index"], 0], tracks["x"])
