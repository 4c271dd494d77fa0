"""A user's frames, for training and for validation."""

import logging

import cv2
import numpy as np

from superpoint_ros.errors import InputError
from superpoint_ros.images import GrayImage, to_8bit
from superpoint_ros.io.sources import Source
from superpoint_ros.io.sources.loading import LoadStatistics, load_frames

MIN_FRAME_COUNT, MAX_FRAME_COUNT = 4, 500
VALIDATION_FRACTION, MAX_VALIDATION_COUNT = 0.15, 24
MIN_SIDE, MAX_SIZE = 64, (1280, 1280)


def sample_frames(source: Source, max_size: tuple[int, int] | None) -> tuple[list[GrayImage], list[GrayImage]]:
    """Return training and validation frames from the whole of `source`, shrunk to `max_size` (width, height).

    The validation frames are the last ones, because consecutive frames are nearly identical.
    """
    statistics, frames, stride = LoadStatistics(), [], 1
    for index, loaded in enumerate(load_frames(source.iter_frames(), statistics)):
        if index % stride == 0:
            scale = min(1, *np.divide(max_size or MAX_SIZE, loaded.image.shape[::-1]))
            size = np.maximum(np.multiply(loaded.image.shape[::-1], scale).astype(int), 1).tolist()
            frames.append(np.asarray(cv2.resize(to_8bit(loaded.image), size, interpolation=cv2.INTER_AREA), np.uint8))
        if len(frames) > MAX_FRAME_COUNT:
            frames, stride = frames[::2], 2 * stride
    frames = [frame for frame in frames if min(frame.shape) >= MIN_SIDE]
    if len(frames) < MIN_FRAME_COUNT:
        raise InputError(
            f"training needs {MIN_FRAME_COUNT} frames of at least {MIN_SIDE} pixels per side, "
            f"and the input has {len(frames)}. {statistics.incomplete_reason}"
        )
    if statistics.incomplete_reason:
        logging.getLogger(__name__).warning("continuing with %d frames: %s", len(frames), statistics.incomplete_reason)
    validation_count = min(max(round(len(frames) * VALIDATION_FRACTION), 2), MAX_VALIDATION_COUNT)
    return frames[:-validation_count], frames[-validation_count:]
