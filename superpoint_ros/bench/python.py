"""The Python API: the Extractor and the matcher."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle
from math import prod
from statistics import median
from typing import TypedDict

import cv2
import numpy as np

from superpoint_ros.bench.timing import Timing, make_orb_workload, time_against_orb, time_call, time_interleaved
from superpoint_ros.core import Profile
from superpoint_ros.extractor import Extractor
from superpoint_ros.images import GrayImage, resize_image
from superpoint_ros.matching.tracker import Matcher
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import COMPRESSED_IMAGE, decode_message, make_image_message
from superpoint_ros.settings.extractor import ExtractorSettings


class SweepChange(TypedDict, total=False):
    """What one row of the sweep changes."""

    size: tuple[int, int]
    encoding: str
    max_keypoints: int
    profile: Profile
    descriptor_type: str
    threads: int


SWEEP_FRAME_COUNT = 6
CHANGES: dict[str, SweepChange] = {
    "as set": {},
    **{f"{width}×{height}": {"size": (width, height)} for width, height in ((320, 240), (1920, 1080), (3840, 2160))},
    **{f"{count} keypoints": {"max_keypoints": count} for count in (100, 8000)},
    **{profile.value: {"profile": profile} for profile in Profile},
    "int8 descriptors": {"descriptor_type": "int8"},
    **{encoding: {"encoding": encoding} for encoding in ("bgr8", "bayer_rggb8", "jpeg")},
    "two threads": {"threads": 2},
}


def time_stages(frames: list[GrayImage], settings: ExtractorSettings) -> Iterator[Timing]:
    """Time the Extractor, each of its stages, and the matcher."""
    extractor, preparation_ms = time_call(partial(Extractor.from_settings, settings))
    images, max_keypoints, stages = cycle(frames), extractor.settings.max_keypoints, []

    def extract() -> None:
        extractor(next(images))
        stages.append(extractor.stage_seconds)

    total = time_against_orb("image to features", extract, frames, max_keypoints)
    yield replace(total, preparation_ms=preparation_ms)
    for stage in extractor.stage_seconds:
        yield Timing(f"  {stage}", 1000 * median(seconds.get(stage, 0) for seconds in stages), total.orb_ms)
    if len(frames) > 1:
        features, matcher = [extractor(frame) for frame in frames], Matcher()
        forward_and_back = cycle(features + features[-2:0:-1])
        yield time_against_orb("match two frames", partial(matcher.match, *features[:2]), frames, max_keypoints)
        yield time_against_orb(
            "track, with missed points", lambda: matcher(next(forward_and_back)), frames, max_keypoints
        )


def _encode_frame(frame: GrayImage, encoding: str) -> cdr.Message:
    header = cdr.make_header(0, "camera")
    if encoding == "jpeg":
        return cdr.make_message(
            COMPRESSED_IMAGE, header=header, format="jpeg", data=cv2.imencode(".jpg", frame)[1].ravel()
        )
    return replace(
        make_image_message(header, np.dstack([frame] * 3) if encoding == "bgr8" else frame), encoding=encoding
    )


class _SweepCase:
    """A call takes the next frame from message to features."""

    def __init__(self, frames: list[GrayImage], settings: ExtractorSettings, change: SweepChange) -> None:
        size, encoding = change.get("size", (frames[0].shape[1], frames[0].shape[0])), change.get("encoding", "mono8")
        settings = settings.with_changes(
            {name: value for name, value in change.items() if name in settings.get_names()}
        )
        self.frames = [resize_image(frame, size) for frame in frames[:SWEEP_FRAME_COUNT]]
        self.pixels, self.extractor = prod(size), Extractor.from_settings(settings)
        self.fractions_outside_network: list[float] = []
        self._messages = cycle([_encode_frame(frame, encoding) for frame in self.frames])

    def __call__(self) -> None:
        ms = time_call(lambda: self.extractor(decode_message(next(self._messages))))[1]
        self.fractions_outside_network.append(1 - 1000 * self.extractor.stage_seconds.get("network", 0) / ms)


def time_sweep(frames: list[GrayImage], settings: ExtractorSettings) -> Iterator[Timing]:
    """Time one change at a time, interleaved with the unchanged settings."""
    baseline = _SweepCase(frames, settings, {})
    for name, change in CHANGES.items():
        case = _SweepCase(frames, settings, change)
        match = partial(Matcher().match, *map(case.extractor, (case.frames * 2)[:2]))
        orb = make_orb_workload(case.frames, case.extractor.settings.max_keypoints)
        ms, orb_ms, baseline_ms, matching_ms = time_interleaved(case, orb, baseline, match)
        figures = {
            "relative_time_per_pixel": ms / case.pixels / (baseline_ms / baseline.pixels),
            "percent_outside_network": 100 * median(case.fractions_outside_network),
            "matching_ms": matching_ms,
        }
        yield Timing(name, ms, orb_ms, figures=figures)
