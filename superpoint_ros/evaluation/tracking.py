"""Track statistics, which need no ground truth."""

from collections import Counter

import numpy as np

from superpoint_ros import drawing
from superpoint_ros.datatypes import Tracks
from superpoint_ros.evaluation.metrics import Result, WeakFrame, compute_mean
from superpoint_ros.io.sources.loading import LoadedFrame
from superpoint_ros.messages import cdr

COVERAGE_GRID_SIZE = 8
WEAK_FRAME_COUNT = 5


class TrackingEvaluator:
    """Accumulates the tracks of a sequence of about `frame_count` frames."""

    def __init__(self, frame_count: int) -> None:
        self._middle_index = max(frame_count // 2, 1)
        self._indices: list[float] = []
        self._track_counts: list[float] = []
        self._inlier_ratios: list[float] = []
        self._grid_coverages: list[float] = []
        self._age_counts: Counter[int] = Counter()  # how many tracks reached each age
        self._weakest_frames: list[WeakFrame] = []
        self._illustrated_frames: dict[str, tuple[LoadedFrame, Tracks]] = {}

    def add_frame(self, index: int, loaded: LoadedFrame, tracks: Tracks) -> None:
        """Count the `tracks` that reach frame `index`."""
        self._indices.append(index)
        self._track_counts.append(len(tracks))
        self._inlier_ratios.append(np.sum(tracks.gaps == 1) / max(tracks.candidates, 1))
        cells = ((tracks.positions + 0.5) * COVERAGE_GRID_SIZE / loaded.image.shape[::-1]).astype(int)
        self._grid_coverages.append(len(np.unique(cells @ (1, COVERAGE_GRID_SIZE))) / COVERAGE_GRID_SIZE**2)
        self._age_counts.update(tracks.ages.tolist())
        stamp = cdr.get_stamp(loaded.frame.header)
        entry = WeakFrame(frame=index, name=loaded.frame.name, stamp=stamp, tracks=len(tracks))
        candidates = sorted([*self._weakest_frames, entry], key=lambda frame: frame["tracks"])
        self._weakest_frames = candidates[:WEAK_FRAME_COUNT]
        if index == self._middle_index:
            self._illustrated_frames["Middle"] = loaded, tracks
        if self._weakest_frames[0] is entry:
            self._illustrated_frames["Weakest"] = loaded, tracks

    def update_result(self, result: Result) -> None:
        """Add the metrics and illustrations. A track's length is its number of observations, so at least two."""
        track_count = self._age_counts[1]
        median_length = max(
            (age + 1 for age, count in self._age_counts.items() if 2 * count > track_count), default=None
        )
        result.metrics |= {
            "tracks": compute_mean(self._track_counts),
            "inlier_ratio": compute_mean(self._inlier_ratios),
            "median_track": median_length,
            "mean_track": 1 + self._age_counts.total() / track_count if track_count else None,
            "coverage": compute_mean(self._grid_coverages),
        }
        result.curves["tracks"], result.weakest_frames = (self._indices, self._track_counts), self._weakest_frames
        for title, (loaded, tracks) in sorted(self._illustrated_frames.items()):
            canvas = drawing.draw_tracks(drawing.make_canvas(loaded.image), tracks)
            result.add_image(f"{title} frame, {loaded.frame.name}: {len(tracks)} tracks", canvas)
