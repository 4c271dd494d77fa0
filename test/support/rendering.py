"""Cameras, and what they see of worlds whose geometry is known."""

import cv2
import numpy as np

from superpoint_ros.messages import cdr
from superpoint_ros.scenes import moving_scene

MATRIX = np.array([[420.0, 0, 322], [0, 420, 238], [0, 0, 1]])
BASELINE = 0.12
SLABS = ((0, 160, 2.0), (160, 320, 3.7), (320, 480, 6.1))  # first row, end row, depth in metres


def make_camera_info(baseline=0.0, distortion=(0.0,) * 5, model="plumb_bob", **changes):
    roi = cdr.make_message(
        "sensor_msgs/msg/RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False
    )
    fields = {
        "header": cdr.make_header(0, "camera"),
        "width": 640,
        "height": 480,
        "distortion_model": model,
        "d": np.array(distortion, float),
        "k": MATRIX.ravel(),
        "r": np.eye(3).ravel(),
        "p": np.c_[MATRIX, [-MATRIX[0, 0] * baseline, 0, 0]].ravel(),
        "binning_x": 0,
        "binning_y": 0,
        "roi": roi,
    }
    return cdr.make_message("sensor_msgs/msg/CameraInfo", **fields | changes)


def render_stereo_pair():
    """A rectified pair of three textured slabs, rendered at twice the resolution and reduced."""
    wall = moving_scene(1, (1400, 960), seed=5)[0]
    right = np.empty((960, 1280), np.uint8)
    for first, end, depth in SLABS:
        shift = np.array([[1, 0, -2 * MATRIX[0, 0] * BASELINE / depth], [0, 1, 0]])
        right[2 * first : 2 * end] = cv2.warpAffine(wall, shift, (1280, 960))[2 * first : 2 * end]
    return [cv2.resize(view, (640, 480), interpolation=cv2.INTER_AREA) for view in (wall[:, :1280], right)]


def get_slab_depths(rows):
    return np.select([rows < end - 0.5 for _, end, _ in SLABS], [depth for _, _, depth in SLABS])
