"""What a writer receives, and what it must provide."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from superpoint_ros.core import Features
from superpoint_ros.datatypes import Indices, Matrix, Points, Tracks
from superpoint_ros.errors import OutputError
from superpoint_ros.io.sources import Frame, PassthroughMessage
from superpoint_ros.io.sources.loading import LoadedFrame


@dataclass(frozen=True, eq=False)
class VerifiedPair:
    """The [N, 2] keypoint `indices` of two images' matches, and their 3×3 models from the first to the second.

    `fundamental` and `homography` act on undistorted pixels. A model that was not estimated is None.
    """

    indices: Indices
    essential: Matrix | None
    fundamental: Matrix | None
    homography: Matrix | None
    is_planar: bool


@dataclass(frozen=True, eq=False)
class FrameResult:
    """Everything computed for one frame. Positions are pixels of the image in its stored orientation.

    Attributes:
        loaded: The frame and its decoded images.
        features: Of the first camera.
        right_features: Of the second camera, if the frame has a stereo partner.
        tracks: None unless the matcher ran.
        points: None without a stereo partner or a depth image.
        points_error: Why `points` is empty although the frame has one, or an empty string.
        pose: 4×4, from the camera's optical frame to the world, in meters. None unless odometry tracked the frame.
        pairs: Matches from earlier frames to this one, by how many frames earlier they are.
        messages: Serialized messages for SLAM back ends.
    """

    loaded: LoadedFrame
    features: Features
    right_features: Features | None = None
    tracks: Tracks | None = None
    points: Points | None = None
    points_error: str = ""
    pose: Matrix | None = None
    pairs: Mapping[int, VerifiedPair] = field(default_factory=dict)
    messages: Sequence[PassthroughMessage] = ()

    @property
    def frame(self) -> Frame:
        """The frame's name, header and receive time."""
        return self.loaded.frame

    @property
    def image_size(self) -> tuple[int, int]:
        """Width and height in pixels, as stored."""
        return self.loaded.image.shape[1], self.loaded.image.shape[0]


class FeatureWriter(Protocol):
    """Stores results in one file format. It computes nothing."""

    def write(self, result: FrameResult) -> None:
        """Append one frame, so that it can be read even if `close` is never called. Raise OutputError on failure."""

    def close(self) -> None:
        """Finish the file."""


@contextmanager
def translate_database_errors() -> Iterator[None]:
    """Raise OutputError for the SQLite errors that a full disk, or an oversized row, causes."""
    try:
        yield
    except (sqlite3.OperationalError, sqlite3.DataError) as error:
        raise OutputError(f"cannot write the database: {error}") from error
