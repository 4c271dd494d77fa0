"""The images that training views are sampled from, each with an alpha mask. Worker processes need no PyTorch."""

import hashlib
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from superpoint_ros.images import GrayImage
from superpoint_ros.scenes.rooms import draw_room
from superpoint_ros.scenes.shapes import (
    CANVAS,
    draw_clutter,
    generate_smooth_field,
    sample_log_uniform,
    sample_texture_patch,
)

OVERSAMPLING = 1.4  # source pixels for each pixel of a typical view, so that a zoomed view still has detail


def _generate_alpha_mask(rng: Generator) -> GrayImage:
    """Where an image is opaque when it is the foreground layer: slabs and poles, or foliage."""
    if rng.random() < 0.25:
        field = generate_smooth_field(rng, CANVAS, 6)
        field = field + sample_texture_patch(rng, CANVAS, CANVAS) * rng.uniform(0.1, 0.6)
        return np.asarray(np.clip((field - 0.5) * 2000, 0, 255), np.uint8)
    alpha = np.zeros((CANVAS, CANVAS), np.uint8)
    for _ in range(rng.integers(3, 12)):
        sides = sample_log_uniform(rng, 12, 260), rng.uniform(120, 600)
        box = (rng.random(2) * CANVAS).tolist(), sides, rng.choice([0, 90, rng.uniform(0, 180)]) + rng.normal(0, 5)
        cv2.fillConvexPoly(alpha, (cv2.boxPoints(box) * 16).astype(np.int32), 255, cv2.LINE_AA, shift=4)
    return alpha


def generate_wall_and_room(seed: int, index: int) -> GrayImage:
    """Return [2, 2, CANVAS, CANVAS]: two generated scenes, each with its alpha mask."""
    rng = np.random.default_rng([seed, index])
    wall = draw_clutter(rng, int(sample_log_uniform(rng, 150, 1800)))
    room = draw_clutter(rng, int(sample_log_uniform(rng, 10, 400)), draw_room(rng, wall))
    scenes = (np.clip(scene * 230 + 8, 0, 255).astype(np.uint8) for scene in (wall, room))
    return np.array([[scene, _generate_alpha_mask(rng)] for scene in scenes])


def crop_recorded_frames(frames: Sequence[GrayImage], count: int, index: int) -> GrayImage:
    """Return [count, 2, CANVAS, CANVAS]: enlarged crops of random `frames`, each with an alpha mask."""
    rng = np.random.default_rng([1, index])
    crops = (crop_randomly(rng, frames[i], round(CANVAS / OVERSAMPLING)) for i in rng.integers(len(frames), size=count))
    enlarged = (cv2.resize(crop, (CANVAS, CANVAS), interpolation=cv2.INTER_CUBIC) for crop in crops)
    return np.array([[image, _generate_alpha_mask(rng)] for image in enlarged])


def crop_randomly(rng: Generator, frame: GrayImage, size: int) -> GrayImage:
    """Return a [size, size] crop. A smaller `frame` is padded by reflection."""
    frame = np.pad(frame, [((max(size - side, 0) + 1) // 2,) * 2 for side in frame.shape], "reflect")
    y, x = rng.integers(np.subtract(frame.shape, size - 1))
    return frame[y : y + size, x : x + size]


def hash_frames(frames: Sequence[GrayImage]) -> str:
    """Identify a set of `frames` in a checkpoint."""
    return hashlib.sha256(b"".join(frame[::8, ::8].tobytes() for frame in frames)).hexdigest()
