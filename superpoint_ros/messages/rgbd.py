"""Creates the calibration and depth messages of a rectified RGB-D camera."""

from dataclasses import replace

import numpy as np

from superpoint_ros.datatypes import Matrix
from superpoint_ros.images import MAX_UINT16, DepthImage, Size
from superpoint_ros.messages import cdr
from superpoint_ros.messages.depth import TOPIC_DEPTH_SCALE
from superpoint_ros.messages.images import CAMERA_INFO, make_image_message
from superpoint_ros.messages.types import Message


def make_pinhole_camera_info(header: cdr.Header, matrix: Matrix, size: Size, baseline: float = 0.0) -> Message:
    """Describe a rectified camera with the 3×3 `matrix` and `size`, `baseline` meters right of its pair's first."""
    return cdr.make_message(
        CAMERA_INFO,
        header=header,
        height=size[1],
        width=size[0],
        distortion_model="plumb_bob",
        d=np.zeros(5),
        k=matrix.ravel(),
        r=np.eye(3).ravel(),
        p=np.column_stack([matrix, [-matrix[0, 0] * baseline, 0, 0]]).ravel(),
        binning_x=0,
        binning_y=0,
        roi=cdr.make_message(
            "sensor_msgs/msg/RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False
        ),
    )


def make_depth_message(header: cdr.Header, depth: DepthImage) -> Message:
    """Create a 16UC1 Image in millimeters from `depth` [H, W] in meters. Holes and depths out of range become 0."""
    counts = np.rint(depth * np.float32(TOPIC_DEPTH_SCALE))
    counts = np.where((counts > 0) & (counts < MAX_UINT16), counts, 0).astype("<u2", order="C")
    return replace(make_image_message(header, counts.view(np.uint8)), encoding="16UC1", width=depth.shape[1])
