"""A generated RGB-D and stereo sequence whose features are extracted once for all tests."""

from functools import cache
from typing import NamedTuple

import numpy as np

from superpoint_ros import Extractor, Features
from superpoint_ros.geometry.camera import StereoCalibration
from superpoint_ros.matching.frame_matcher import FrameMatcher
from superpoint_ros.messages import cdr
from superpoint_ros.scenes import generate_rgbd_sequence

FRAME_COUNT = 40
BASELINE = 0.15
FRAME_PERIOD = 10**9 // 30


class Sample(NamedTuple):
    image: np.ndarray
    depth: np.ndarray
    features: Features


@cache
def get_sequence():
    return generate_rgbd_sequence(FRAME_COUNT, (320, 240))


@cache
def get_extractor():
    return Extractor(max_keypoints=400)


@cache
def get_sample(index, baseline=0.0):
    image, depth = get_sequence().render(index % FRAME_COUNT, baseline)
    return Sample(image, depth, get_extractor()(image))


def get_calibration():
    return StereoCalibration(get_sequence().camera, get_sequence().camera, BASELINE)


def make_header(index):
    return cdr.make_header(10**9 + index * FRAME_PERIOD, "optical")


def match_frames(indices, stereo=False, settings=None):
    """Yield the features, tracks and points of each frame."""
    matcher, camera = FrameMatcher(settings), get_sequence().camera
    for position, index in enumerate(indices):
        sample = get_sample(index)
        if stereo:
            range_data = {"right": get_sample(index, BASELINE).features, "stereo": get_calibration()}
        else:
            range_data = {"depth": sample.depth}
        matches = matcher(sample.features, cdr.get_stamp(make_header(position)), camera, **range_data)
        yield sample.features, matches.tracks, matches.points
