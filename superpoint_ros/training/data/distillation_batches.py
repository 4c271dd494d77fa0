"""The images on which `compress` distills and calibrates."""

from collections.abc import Sequence

import numpy as np

from superpoint_ros.images import GrayImage
from superpoint_ros.training.data.image_pool import ImagePool
from superpoint_ros.training.data.source_images import crop_randomly
from superpoint_ros.training.data.view_pairs import sample_single_views

CROP_SIZE = 160
MAX_GROUP_COUNT = 64


class DistillationBatches:
    """Indexed batches of two plain crops of `frames` and two augmented views, which add variety to a short recording.

    `fixed_size` is the (width, height) of a teacher that accepts only one size.
    """

    def __init__(self, frames: Sequence[GrayImage], fixed_size: tuple[int, int] | None) -> None:
        self._frames = frames
        self._pool = ImagePool.load_all(0, min(-(-len(frames) // 2), MAX_GROUP_COUNT), frames)
        self._width, self._height = (side - side % 16 for side in fixed_size or (CROP_SIZE, CROP_SIZE))

    def get_batch(self, index: int) -> GrayImage:
        """Return the [4, H, W] batch with this `index`."""
        rng = np.random.default_rng([2, index])
        crops = [crop_randomly(rng, self._frames[i], CROP_SIZE) for i in rng.integers(len(self._frames), size=2)]
        images = np.stack([*crops, *sample_single_views(self._pool, 2, CROP_SIZE, index)])
        return np.ascontiguousarray(images[:, : self._height, : self._width])

    def concatenate(self, batch_count: int) -> GrayImage:
        """Return the images of the first `batch_count` batches."""
        return np.concatenate([self.get_batch(index) for index in range(batch_count)])
