"""Comparisons of Features."""

import numpy as np

from superpoint_ros.evaluation.metrics import compute_nearest_distances


def assert_features_equal(a, b):
    for name in ("keypoints", "scores", "descriptors"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name))


def compute_repeatability(points, others, within=1.0):
    return np.mean(compute_nearest_distances(points, others) <= within)
