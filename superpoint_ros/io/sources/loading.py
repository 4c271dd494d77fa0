"""Decodes the frames of a source, and counts those that fail."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np

from superpoint_ros.errors import ImageError, InputError
from superpoint_ros.geometry.camera import check_depth_registration
from superpoint_ros.images import DepthImage, GrayImage, Image, Size, resize_image, to_8bit
from superpoint_ros.io.sources import Frame, PassthroughMessage, SourceOptions, open_source
from superpoint_ros.scenes import moving_scene

MAX_LOGGED_BAD_FRAMES = 5
logger = logging.getLogger(__name__)


class LoadedFrame(NamedTuple):
    """A frame with its [H, W] gray `image`, and its partner's pixels if it has a partner."""

    frame: Frame
    image: Image
    right_image: Image | None = None
    depth: DepthImage | None = None


@dataclass
class LoadStatistics:
    """What became of a source's frames."""

    frame_count: int = 0  # processed; the caller counts these
    skipped_count: int = 0  # bad frames
    unpaired_count: int = 0  # frames of a stereo or RGB-D source that were loaded without a partner
    first_skip_reason: str = ""
    stop_reasons: list[str] = field(default_factory=list)  # why the input was not read to its end

    def record_bad_frame(self, frame: Frame, error: Exception) -> None:
        """Count `frame` as skipped because of `error`, and log the first few."""
        self.skipped_count += 1
        self.first_skip_reason = self.first_skip_reason or f"{frame.name}: {error}"
        if self.skipped_count <= MAX_LOGGED_BAD_FRAMES:
            logger.warning("skipped frame %s: %s", frame.name, error)

    @property
    def incomplete_reason(self) -> str:
        """Why the output is partial; empty if it is complete."""
        subject = "1 bad frame was" if self.skipped_count == 1 else f"{self.skipped_count} bad frames were"
        skips = [f"{subject} skipped ({self.first_skip_reason})"] if self.skipped_count else []
        return "; ".join(self.stop_reasons + skips)


def load_frame(frame: Frame) -> LoadedFrame:
    """Decode `frame` and its partner. Raise ImageError or InputError if either is bad."""
    image = frame.load()
    if frame.depth:
        depth = np.asarray(frame.depth.load(), np.float32)
        frame_ids = frame.header.frame_id, frame.depth.header.frame_id
        check_depth_registration(None, None, *frame_ids, _get_size(image), _get_size(depth))
        return LoadedFrame(frame, image, depth=depth)
    return LoadedFrame(frame, image, frame.right.load() if frame.right else None)


@overload
def load_frames(items: Iterable[Frame], statistics: LoadStatistics) -> Iterator[LoadedFrame]: ...
@overload
def load_frames(
    items: Iterable[Frame | PassthroughMessage], statistics: LoadStatistics
) -> Iterator[LoadedFrame | PassthroughMessage]: ...
def load_frames(
    items: Iterable[Frame | PassthroughMessage], statistics: LoadStatistics
) -> Iterator[LoadedFrame | PassthroughMessage]:
    """Decode the frames among `items`, and pass messages through. Record bad frames and damage in `statistics`."""
    try:
        for item in items:
            if isinstance(item, PassthroughMessage):
                yield item
                continue
            try:
                loaded = load_frame(item)
            except (ImageError, InputError) as error:
                statistics.record_bad_frame(item, error)
            else:
                statistics.unpaired_count += item.is_unpaired
                yield loaded
    except InputError as error:
        statistics.stop_reasons.append(str(error))


def load_first_frames(path: Path | None, topic: str, count: int, size: Size = (640, 480)) -> list[GrayImage]:
    """Return up to `count` 8-bit frames of `topic` in the input `path`, or of a generated scene of `size`."""
    if path is None:
        return moving_scene(count, size)
    statistics = LoadStatistics()
    with closing(open_source(path, SourceOptions(topic))) as source:
        frames = [to_8bit(loaded.image) for loaded in islice(load_frames(source.iter_frames(), statistics), count)]
    if not frames:
        raise InputError(f"{path} gave no frame. {statistics.incomplete_reason}")
    return frames


def load_resized_frames(path: Path | None, topic: str, count: int, size: Size) -> list[GrayImage]:
    """Return the result of `load_first_frames`, resized to `size` (width, height)."""
    return [resize_image(frame, size) for frame in load_first_frames(path, topic, count, size)]


def _get_size(image: Image) -> Size:
    return image.shape[1], image.shape[0]
