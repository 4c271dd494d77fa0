"""Storage of the tracks that a new frame may continue."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from superpoint_ros.datatypes import Descriptors, Floats, Indices
from superpoint_ros.geometry.ray_projection import ProjectionTable
from superpoint_ros.matching.base import Matches, View
from superpoint_ros.matching.kernels.tracks import continue_tracks, start_records

HISTORY_LENGTH = 7

# A track as of its latest observation.
TRACK_RECORD = np.dtype(
    [
        ("id", np.intp),
        ("frame_index", np.intp),
        ("age", np.intp),  # earlier observations
        ("gap", np.intp),  # frames since the previous observation; 0 for the first
        ("stamp", np.float64),  # seconds, or NaN
        ("previous_stamp", np.float64),
        ("pixel", np.float32, (2,)),
        ("previous_pixel", np.float32, (2,)),
        ("history", np.float32, (HISTORY_LENGTH, 2)),  # the observed points, latest first
        ("run_length", np.int32),  # earlier observations since the last gap
        ("stability", np.float32),  # from 0 to 1: a moving average of how precisely the track was matched
        ("is_published", bool),  # the id was among the selected tracks in any frame
        ("is_selected", bool),
        ("was_selected", bool),  # at the previous observation
    ],
    align=True,
)
RECORD_BYTES = np.dtype((np.void, TRACK_RECORD.itemsize))  # NumPy copies these whole, and records field by field

Records = NDArray[np.void]


@dataclass(frozen=True, eq=False)
class TrackTable:
    """The tracks as of frame `frame_index`. The first `keypoint_count` rows are its keypoints; the rest were missed.

    Attributes:
        points: [N, 2] each track's point in that frame: observed, or predicted if it was missed.
        descriptors: [N, D] of the latest observation.
        records: [N] of TRACK_RECORD.
    """

    points: Floats
    descriptors: Descriptors
    records: Records
    keypoint_count: int
    frame_index: int


class TrackStore:
    """Assigns track ids, which are never reused, and keeps the tables to which a new frame may be matched.

    Attributes:
        tables: Newest first. There are two only after a frame that matched nothing, as behind a covered lens.
        frame_index: The index of the frame in progress.
    """

    def __init__(self) -> None:
        self.tables: list[TrackTable] = []
        self.frame_index = 0
        self._next_id = 0

    def reproject(self, projection: ProjectionTable) -> None:
        """Recompute the stored points from their pixels."""
        for table in self.tables:
            table.points[:] = table.records["history"][:, 0] = projection.project_pixels(table.records["pixel"])
            table.records["run_length"] = 0

    def make_records(
        self, view: View, pixels: Floats, stamp: float, earlier: TrackTable | None, matches: Matches
    ) -> Records:
        """Return a record for each keypoint of `view`. Those in `matches` continue rows of `earlier`."""
        records = np.zeros(len(view), TRACK_RECORD)
        start_records(view.points, pixels, float(stamp), self.frame_index, records)
        previous = records if earlier is None else earlier.records
        continue_tracks(previous, records, matches.sources, matches.targets, self.frame_index, self._next_id)
        self._next_id += len(view) - len(matches)
        return records

    def mark_selected(self, records: Records, rows: Indices) -> None:
        """Record that `rows` are published.

        A back end takes an id's observations to be consecutive, so a track that returns starts again with a new id.
        """
        is_published = records["is_published"]
        returning = rows[is_published[rows] & ~records["was_selected"][rows]]
        records["id"][returning], records["age"][returning] = (
            np.arange(self._next_id, self._next_id + len(returning)),
            1,
        )
        records["is_selected"][rows] = is_published[rows] = True
        self._next_id += len(returning)

    def add_frame(
        self, view: View, records: Records, earlier: TrackTable | None, missed_rows: Indices, max_missed: int
    ) -> None:
        """Store the new frame, with the `missed_rows` of `earlier`, which is None if the frame matched no table."""
        table, oldest_index = (
            TrackTable(view.points, view.descriptors, records, len(view), self.frame_index),
            self.frame_index - max_missed,
        )
        if earlier is None:
            # Of the older tables, the oldest is the one from before the occlusion. Each costs a search in every frame.
            older = [old for old in self.tables if old.frame_index >= oldest_index]
            self.tables = [table, *(_expire_tracks(old, oldest_index) for old in older[-1:])]
        else:
            self.tables = [_append_rows(table, len(view), earlier, missed_rows)]
        self.frame_index += 1


def _expire_tracks(table: TrackTable, oldest_index: int) -> TrackTable:
    return _append_rows(table, 0, table, np.flatnonzero(table.records["frame_index"] >= oldest_index))


def _append_rows(table: TrackTable, count: int, other: TrackTable, rows: Indices) -> TrackTable:
    """Return the first `count` rows of `table`, followed by `rows` of `other`."""
    columns: list[NDArray[Any]] = []
    for head, tail in (
        (table.points, other.points),
        (table.descriptors, other.descriptors),
        (table.records.view(RECORD_BYTES), other.records.view(RECORD_BYTES)),
    ):
        column = np.empty((count + len(rows), *head.shape[1:]), head.dtype)
        column[:count] = head[:count]
        tail.take(rows, 0, column[count:], "clip")  # the default mode would copy through a buffer
        columns.append(column)
    return TrackTable(columns[0], columns[1], columns[2].view(TRACK_RECORD), table.keypoint_count, table.frame_index)
