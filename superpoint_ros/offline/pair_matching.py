"""Chooses and matches the image pairs of a structure-from-motion export."""

from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.io.writers.base import FrameResult, VerifiedPair
from superpoint_ros.matching.tracker import Matcher
from superpoint_ros.offline.pipeline import map_in_parallel
from superpoint_ros.settings.matcher import MatcherSettings

SEQUENCE_GAPS = (1, 2, 4, 8, 16, 32)
MAX_EXHAUSTIVE_FRAMES = SEQUENCE_GAPS[-1] + 1  # so few images may be photographs in no order
MIRRORED_ORIENTATIONS = (2, 4, 5, 7)  # of EXIF


class _View(NamedTuple):
    """What matching needs of an earlier frame, without its pixels."""

    features: Features
    width: int
    is_mirrored: bool

    @classmethod
    def from_result(cls, result: FrameResult) -> "_View":
        return cls(result.features, result.image_size[0], result.frame.exif.orientation in MIRRORED_ORIENTATIONS)


def iter_matched_pairs(
    results: Generator[FrameResult, None, None],
    camera: Camera | None,
    settings: MatcherSettings,
    frame_count: int,
    job_count: int,
) -> Generator[FrameResult, None, None]:
    """Add to each result its matches with all earlier frames or, in a long input, with those SEQUENCE_GAPS earlier.

    `frame_count` is the length of the input, or 0 if unknown. `job_count` frames are matched at once.
    """
    gaps = range(1, MAX_EXHAUSTIVE_FRAMES) if 0 < frame_count <= MAX_EXHAUSTIVE_FRAMES else SEQUENCE_GAPS

    def iter_windows() -> Generator[tuple[FrameResult, dict[int, _View]], None, None]:
        history: deque[_View] = deque(maxlen=gaps[-1])
        for result in results:
            yield result, {gap: history[-gap] for gap in gaps if gap <= len(history)}
            history.append(_View.from_result(result))

    def match_window(window: tuple[FrameResult, dict[int, _View]]) -> FrameResult:
        result, earlier_views = window
        if camera:
            camera.check_size(*result.image_size)
        view = _View.from_result(result)
        pairs = {gap: _match_views(earlier, view, camera, settings) for gap, earlier in earlier_views.items()}
        return replace(result, pairs=pairs)

    with closing(results):
        yield from map_in_parallel(match_window, iter_windows(), job_count)


def _match_views(view0: _View, view1: _View, camera: Camera | None, settings: MatcherSettings) -> VerifiedPair:
    features1, reflection = view1.features, np.eye(3)
    if view0.is_mirrored != view1.is_mirrored:  # the matcher assumes that no reflection relates two images
        reflection[0] = -1, 0, view1.width - 1
        keypoints = (features1.keypoints @ reflection[:2, :2] + reflection[:2, 2]).astype(np.float32)
        features1, camera = replace(features1, keypoints=keypoints), None
    # A Matcher remembers its latest roll, so a shared one would make the result depend on the scheduling.
    matches = Matcher(camera, **asdict(settings)).match_pair(view0.features, features1)
    geometry = matches.geometry
    fundamental = None if geometry.fundamental is None else reflection.T @ geometry.fundamental
    homography = None if geometry.homography is None else reflection @ geometry.homography
    return VerifiedPair(matches.indices, geometry.essential, fundamental, homography, geometry.is_planar)
