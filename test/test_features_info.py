import json

import numpy as np
import pytest

from superpoint_ros.errors import InputError
from superpoint_ros.messages import cdr
from superpoint_ros.messages.features_info import STRING, FeaturesInfo
from superpoint_ros.messages.point_clouds import make_features_cloud, read_features

MINIMAL = {"format": 1, "descriptor_space": "space", "width": 640, "height": 480}


def parse_info(text):
    return FeaturesInfo.from_message(cdr.make_message(STRING, data=text))


def test_a_message_without_the_optional_keys_is_read():
    info = parse_info(json.dumps(MINIMAL | {"a_future_key": []}))
    assert (info, info.steerers) == (FeaturesInfo("space", 640, 480, "", 1.0), None)


def test_the_cloud_and_its_info_restore_all_attributes(extractor, frames):
    expected = extractor.with_settings(max_size=160)(frames[0])
    info = FeaturesInfo.from_message(FeaturesInfo.from_features(expected, "/image").to_message())
    features = info.apply_to(read_features(make_features_cloud(cdr.make_header(0, "camera"), expected)))
    for name, value in vars(expected).items():
        np.testing.assert_array_equal(getattr(features, name), value)


@pytest.mark.parametrize(
    "text",
    ["", "null", "[]", "{}", "[" * 100_000, "1" * 5000]
    + [
        json.dumps(MINIMAL | change)
        for change in (
            {"format": 2},
            {"width": float("inf")},
            {"width": float("nan")},
            {"height": 0},
            {"height": 10**400},
            {"height": None},
            {"descriptor_space": 5},
            {"pixel_scale": -1},
            {"steerers": []},
            {"steerers": "11,64,AAAA"},
        )
    ],
    ids=lambda text: text[-30:],
)
def test_a_malformed_message_is_an_input_error(text):
    with pytest.raises(InputError, match=r"features_info|steerers"):
        parse_info(text)
