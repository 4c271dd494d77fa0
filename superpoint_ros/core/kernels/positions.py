"""The selected keypoints' coordinates."""

import numpy as np

from superpoint_ros.core.kernels.arithmetic import bits_to_float
from superpoint_ros.core.kernels.jit import Array, kernel
from superpoint_ros.core.kernels.ranking import SCORE_BITS, get_key_pixel, get_key_score, radix_sort
from superpoint_ros.core.kernels.scoring import ScoreMap

MAX_SHIFT = 0.498  # pixels: a keypoint still rounds to the pixel that passed the border and the mask


@kernel
def write_keypoints(keys: Array, keypoints: Array, scores: Array) -> None:
    """Unpack the ranking keys."""
    for i in range(len(keys)):
        keypoints[i, 0], keypoints[i, 1] = get_key_pixel(keys[i])
        scores[i] = get_key_score(keys[i])


@kernel
def refine_keypoints(score_map: ScoreMap, keypoints: Array) -> None:
    """Move each keypoint to the centroid of the scores in its 3×3 neighborhood."""
    for i in range(len(keypoints)):
        x, y = int(keypoints[i, 0]), int(keypoints[i, 1])
        total = moment_x = moment_y = 0.0
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                if 0 <= y + dy < score_map.height and 0 <= x + dx < score_map.width:
                    weight = np.float64(bits_to_float(np.int32(score_map.bits[y + dy, x + dx] & SCORE_BITS)))
                    total, moment_x, moment_y = total + weight, moment_x + weight * dx, moment_y + weight * dy
        if total > 0:
            keypoints[i, 0] = x + min(max(moment_x / total, -MAX_SHIFT), MAX_SHIFT)
            keypoints[i, 1] = y + min(max(moment_y / total, -MAX_SHIFT), MAX_SHIFT)


@kernel
def sort_by_row(keypoints: Array, order: Array, sort_buffer: Array, histogram: Array) -> None:
    """Write the keypoints' indices, top to bottom, to the low 32 bits of `order`."""
    for i in range(len(keypoints)):
        order[i] = int(2 * keypoints[i, 1]) << 32 | i
    radix_sort(order, sort_buffer, histogram, 32)
