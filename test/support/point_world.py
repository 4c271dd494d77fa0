"""Features of known 3-D points, without a network."""

from dataclasses import replace

import cv2
import numpy as np

from superpoint_ros import Features
from support.rendering import MATRIX

LENSES = {
    "plumb_bob": (-0.28, 0.07, 0.001, -0.001, 0.0),
    "rational_polynomial": (0.5, -0.1, 0.001, 0.001, 0.01, 0.8, -0.05, 0.02),
    "equidistant": (-0.02, 0.03, -0.02, 0.004),
}


class PointWorld:
    """Points at independent depths, each with a unique descriptor. Keypoint i of every view is point i."""

    def __init__(self, seed=0, count=400):
        self.rng = np.random.default_rng(seed)
        self.points = self.rng.uniform([-3, -2, 4], [3, 2, 9], (count, 3))
        self.descriptors = self.rng.normal(size=(count, 32)).astype(np.float32)

    def observe(self, rotation=(0, 0, 0), translation=(0, 0, 0), lens=None, noise=0.15):
        project = cv2.fisheye.projectPoints if lens == "equidistant" else cv2.projectPoints
        motion, distortion = np.array([rotation, translation], float), np.array(LENSES.get(lens, (0.0,) * 4))
        pixels = project(self.points[:, None], *motion, MATRIX, distortion)[0].reshape(-1, 2)
        pixels = (pixels + self.rng.normal(0, noise, pixels.shape)).astype(np.float32)
        return Features(pixels, np.ones(len(pixels), np.float32), self.descriptors.copy(), "world", (640, 480))


def select_keypoints(features, rows):
    return replace(
        features,
        keypoints=features.keypoints[rows],
        scores=features.scores[rows],
        descriptors=features.descriptors[rows],
    )


def scale_features(features, factor):
    """Return the features of an image `factor` times as large that was downscaled for the network."""
    size = tuple(factor * side for side in features.image_size)
    return replace(features, keypoints=(features.keypoints + 0.5) * factor - 0.5, image_size=size, pixel_scale=factor)
