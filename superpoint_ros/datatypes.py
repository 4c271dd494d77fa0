"""Array aliases and result types that several packages share."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating[Any]]
Floats = NDArray[np.float32]
Descriptors = NDArray[np.float32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

NANOSECONDS = 1_000_000_000
NO_INDEX = -1


@dataclass(frozen=True, eq=False)
class Tracks:
    """The keypoints of one frame that were matched to an earlier frame.

    Attributes:
        positions: [N, 2] pixels.
        previous: [N, 2] pixels of each track's previous observation.
        indices: [N] indices into the frame's Features.
        ids: [N] track ids.
        ages: [N] number of earlier observations.
        gaps: [N] frames since the previous observation: 1, unless the point was missed.
        candidates: Number of matches to the previous frame before geometric verification.
        normalized: [N, 2] undistorted x/z and y/z. NaN without a calibration, and 90 degrees or more off the axis.
        velocities: [N, 2] change of `normalized` per second. NaN if it is NaN, or if the stamps do not advance.
        scores: [N] cosine between the descriptors of this observation and the previous one.
        keypoint_ids: The track id of every keypoint of the frame, including those that start a track.
    """

    positions: Floats
    previous: Floats
    indices: Indices
    ids: Indices
    ages: Indices
    gaps: Indices
    candidates: int
    normalized: Floats = field(default_factory=lambda: np.empty((0, 2), np.float32))
    velocities: Floats = field(default_factory=lambda: np.empty((0, 2), np.float32))
    scores: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    keypoint_ids: Indices = field(default_factory=lambda: np.empty(0, np.intp))

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, eq=False)
class Points:
    """The 3-D points of one frame's keypoints, from stereo or from a depth image.

    Attributes:
        points: [N, 3] meters, in the (left) camera's optical frame.
        disparities: [N] pixels, at the left camera's focal length. 0 for points from a depth image.
        left_indices: [N] indices into the (left) Features.
        right_indices: [N] indices into the right Features. -1 for points from a depth image.
        pixels: [N, 2] positions in the (left) image.
        ids: [N] track ids. -1 where the keypoints were not tracked.
    """

    points: Floats
    disparities: Floats
    left_indices: Indices
    right_indices: Indices
    pixels: Floats
    ids: Indices

    def __len__(self) -> int:
        return len(self.points)

    @classmethod
    def make_empty(cls) -> "Points":
        """Return Points with no rows."""
        values, indices = np.empty((0, 3), np.float32), np.empty(0, np.intp)
        return cls(values, values[:, 0], indices, indices, values[:, :2], indices)
