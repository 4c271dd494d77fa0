"""A ring buffer of source images on the training device."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from superpoint_ros.images import GrayImage
from superpoint_ros.scenes.shapes import CANVAS
from superpoint_ros.training.data.source_images import crop_recorded_frames, generate_wall_and_room

MAX_GROUP_COUNT = 1024  # 2.4 GB of generated scenes
PREFETCH_PER_PROCESS = 8


class ImagePool:
    """Holds the latest groups of an endless, seeded sequence. A group is a wall, a room, and two crops of `frames`.

    `group_count` is the number of groups that the run will load. With a `process_count` above 1, worker processes
    generate the next groups during training. The content depends on neither their number nor their speed.
    """

    def __init__(
        self,
        seed: int,
        group_count: int,
        frames: Sequence[GrayImage] = (),
        device: torch.device | str = "cpu",
        process_count: int = 1,
    ) -> None:
        self._seed, self._frames, self._group_count = seed, frames, group_count
        shape = min(group_count, MAX_GROUP_COUNT), 4 if frames else 2, 2, CANVAS, CANVAS
        self._groups = torch.empty(shape, dtype=torch.uint8, device=device)
        self._valid_count = torch.zeros((), device=device)  # a tensor, so that a captured CUDA graph sees it change
        self._loaded_count = 0
        self._pending: deque[Callable[[], GrayImage]] = deque()
        self._prefetch_count = PREFETCH_PER_PROCESS * process_count
        self._executor = None
        if process_count > 1:
            spawn = multiprocessing.get_context("spawn")  # a fork would inherit the locks of PyTorch's threads
            self._executor = ProcessPoolExecutor(process_count, spawn, initializer=cv2.setNumThreads, initargs=(1,))

    @classmethod
    def load_all(cls, seed: int, group_count: int, frames: Sequence[GrayImage] = ()) -> "ImagePool":
        """Return a full pool on the CPU."""
        pool = cls(seed, group_count, frames)
        pool.load_until(group_count)
        return pool

    def load_until(self, group_count: int) -> None:
        """Advance to the first `group_count` groups of the sequence, of which the buffer keeps the latest."""
        capacity, group_count = len(self._groups), min(group_count, self._group_count)
        if self._loaded_count < group_count - capacity:  # a resumed run skips the groups that would be overwritten
            self._loaded_count = group_count - capacity
            self._pending.clear()
        for index in range(self._loaded_count, group_count):
            self._prefetch(index)
            group = self._pending.popleft()()
            if self._frames:
                group = np.concatenate([group, crop_recorded_frames(self._frames, len(group), index)])
            self._groups[index % capacity] = torch.from_numpy(group)
            self._loaded_count = index + 1
            self._valid_count.fill_(min(self._loaded_count, capacity) * len(group))

    def sample(self, count: int) -> Tensor:
        """Return [count, 2, CANVAS, CANVAS] uint8: random images with their alpha masks."""
        indices = (torch.rand(count, device=self._groups.device) * (self._valid_count - 0.01)).long()
        return self._groups.flatten(0, 1)[indices]

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)

    def _prefetch(self, first_index: int) -> None:
        for index in range(
            first_index + len(self._pending), min(first_index + self._prefetch_count, self._group_count)
        ):
            generate = partial(generate_wall_and_room, self._seed, index)
            self._pending.append(self._executor.submit(generate).result if self._executor else generate)
