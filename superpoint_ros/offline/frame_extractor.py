"""Applies the Extractor to the frames of a source, on one thread or several."""

import os
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from itertools import chain

from superpoint_ros import images
from superpoint_ros.core import Features
from superpoint_ros.errors import SuperPointError
from superpoint_ros.extractor import Extractor
from superpoint_ros.io.sources import Frame, PassthroughMessage
from superpoint_ros.io.sources.loading import LoadedFrame, LoadStatistics
from superpoint_ros.io.writers.base import FrameResult
from superpoint_ros.offline.pipeline import iter_in_background, map_in_parallel
from superpoint_ros.settings.extractor import ExtractorSettings

MAX_AUTOMATIC_JOBS = 8
MAX_PARALLEL_PIXELS = 2**22  # larger frames are extracted one at a time, since each needs gigabytes
UPRIGHT = 1  # the EXIF orientation

PipelineItem = FrameResult | PassthroughMessage


def choose_job_count(settings: ExtractorSettings) -> int:
    """Return how many frames to extract at once: one per core, unless one frame already uses several."""
    if settings.threads > 1 or settings.provider != "CPU":
        return 1
    return min(len(os.sched_getaffinity(0)), MAX_AUTOMATIC_JOBS)


def extract_frame(extract_image: Callable[[images.Image, int], Features], loaded: LoadedFrame) -> FrameResult:
    """Apply `extract_image(image, orientation)` to the frame, and to its stereo partner."""
    features, right_features = extract_image(loaded.image, loaded.frame.exif.orientation), None
    if loaded.frame.right and loaded.right_image is not None:
        right_features = extract_image(loaded.right_image, loaded.frame.right.exif.orientation)
    return FrameResult(loaded, features, right_features)


class FrameExtractor:
    """Extracts from the upright image, and returns positions in the stored one. It is safe to call concurrently."""

    def __init__(self, settings: ExtractorSettings) -> None:
        self._extractor = Extractor.from_settings(settings)
        self._copies: dict[tuple[int | None, int], Extractor] = {}  # by thread and EXIF orientation
        self._copy_lock = threading.Lock()

    def extract_image(self, image: images.Image, orientation: int = UPRIGHT) -> Features:
        """Return the features of an [H, W] `image` that is stored with the EXIF `orientation`."""
        features = self._get_extractor(image.size, orientation)(images.rotate_upright(image, orientation))
        if orientation == UPRIGHT:
            return features
        size = image.shape[1], image.shape[0]
        keypoints = images.to_stored_coordinates(features.keypoints, orientation, size)
        return replace(features, keypoints=keypoints, image_size=size)

    def iter_results(
        self, items: Iterable[LoadedFrame | PassthroughMessage], statistics: LoadStatistics, job_count: int
    ) -> Generator[PipelineItem, None, None]:
        """Yield the result of each frame in order, from `job_count` threads, and record bad frames in `statistics`.

        `items` is advanced on a thread of its own, and passthrough messages keep their position. A `job_count`
        of 0 means `choose_job_count`.
        """
        job_count = job_count or choose_job_count(self._extractor.settings)
        batches = iter_in_background(_batch_messages(items))
        with closing(map_in_parallel(lambda batch: list(map(self._try_extract, batch)), batches, job_count)) as results:
            for item in chain.from_iterable(results):
                if isinstance(item, FrameResult | PassthroughMessage):
                    yield item
                else:
                    statistics.record_bad_frame(*item)

    def iter_frame_results(
        self, frames: Iterable[LoadedFrame], statistics: LoadStatistics, job_count: int = 0
    ) -> Generator[FrameResult, None, None]:
        """Like `iter_results`, for frames alone."""
        with closing(self.iter_results(frames, statistics, job_count)) as items:
            yield from (item for item in items if isinstance(item, FrameResult))

    def _try_extract(self, item: LoadedFrame | PassthroughMessage) -> PipelineItem | tuple[Frame, SuperPointError]:
        if isinstance(item, PassthroughMessage):
            return item
        try:
            return extract_frame(self.extract_image, item)
        except SuperPointError as error:
            return item.frame, error

    def _get_extractor(self, pixel_count: int, orientation: int) -> Extractor:
        settings = self._extractor.settings
        is_large = min(pixel_count, settings.max_size**2 or pixel_count) > MAX_PARALLEL_PIXELS
        key = None if is_large else threading.get_ident(), orientation if settings.mask else UPRIGHT
        with self._copy_lock:
            if not self._copies and key[1] == UPRIGHT:
                self._copies[key] = self._extractor
            elif key not in self._copies:
                changes = {}
                if key[1] != UPRIGHT:  # the mask has the stored orientation too
                    changes["mask"] = images.rotate_upright(images.load_mask(settings.mask), orientation)
                self._copies[key] = self._extractor.with_settings(**changes)
            return self._copies[key]


def _batch_messages(
    items: Iterable[LoadedFrame | PassthroughMessage], max_bytes: int = 2**22
) -> Generator[list[LoadedFrame | PassthroughMessage], None, None]:
    """Group each frame with the messages before it, so that an IMU topic does not fill the queues between frames."""
    batch: list[LoadedFrame | PassthroughMessage] = []
    byte_count = 0
    for item in items:
        batch.append(item)
        byte_count += max_bytes if isinstance(item, LoadedFrame) else len(item.data)
        if byte_count >= max_bytes:
            yield batch
            batch, byte_count = [], 0
    yield batch
