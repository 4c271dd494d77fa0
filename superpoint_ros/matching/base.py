"""The data that the matching stages exchange."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import NO_INDEX, Descriptors, Floats, Indices, Mask
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.geometry.ray_projection import RayProjection
from superpoint_ros.matching.grid import PointGrid
from superpoint_ros.matching.kernels.similarity import compute_squared_mean

MAX_TWIN_DISTANCE = 0.15
TWIN_DISTANCE_FRACTION = 0.22


@dataclass(frozen=True, eq=False)
class View:
    """One image's keypoints, best first: [N, 2] `points` of a RayProjection, and [N, D] unit `descriptors`."""

    points: Floats
    descriptors: Descriptors

    def __len__(self) -> int:
        return len(self.points)

    def get_strongest(self, count: int) -> "View":
        """Return the first `count` keypoints."""
        return self if count >= len(self) else View(self.points[:count], self.descriptors[:count])

    @cached_property
    def grid(self) -> PointGrid:
        """The spatial index of `points`."""
        return PointGrid(self.points)

    @cached_property
    def unrelated_distance(self) -> float:
        """The mean distance (1 - cosine) between two of the descriptors. Thresholds scale with it to suit any model."""
        return 1 - compute_squared_mean(self.descriptors, np.zeros(self.descriptors.shape[1], np.float32))

    @property
    def twin_distance(self) -> float:
        """Two keypoints within this distance of one descriptor are repetitions of a pattern.

        What distinguishes them is noise and their offset from the image border, and no ratio test can rely on that.
        """
        return min(MAX_TWIN_DISTANCE, TWIN_DISTANCE_FRACTION * self.unrelated_distance)


@dataclass(frozen=True, eq=False)
class Matches:
    """One-to-one matches: [N] indices into the source and the target View, and [N] descriptor cosines."""

    sources: Indices
    targets: Indices
    cosines: Floats

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: Mask | Indices) -> "Matches":
        return Matches(self.sources[rows], self.targets[rows], self.cosines[rows])

    def get_points(self, source: View, target: View) -> tuple[Floats, Floats]:
        """Return the matches' [N, 2] points in both views."""
        return source.points.take(self.sources, 0), target.points.take(self.targets, 0)

    def count_shared(self, other: "Matches", source: View) -> int:
        """Return how many matches are also in `other`."""
        partners = np.full(len(source), NO_INDEX)
        partners[self.sources] = self.targets
        return int(np.count_nonzero(partners[other.sources] == other.targets))

    def merge(self, other: "Matches", source: View, target: View) -> "Matches":
        """Add those matches of `other` whose keypoints are both unmatched."""
        is_source_free, is_target_free = np.ones(len(source), bool), np.ones(len(target), bool)
        is_source_free[self.sources] = is_target_free[self.targets] = False
        added = other[is_source_free[other.sources] & is_target_free[other.targets]]
        return Matches(
            np.concatenate([self.sources, added.sources]),
            np.concatenate([self.targets, added.targets]),
            np.concatenate([self.cosines, added.cosines]),
        )


NO_MATCHES = Matches(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.float32))


def make_projection(features: Features, camera: Camera | None) -> RayProjection:
    """Return the projection for `features`. Raises InputError if `camera` is calibrated for another image size."""
    if features.image_size is None:
        return RayProjection(camera, features.pixel_scale)
    width, height = features.image_size
    if camera:
        camera.check_size(width, height)
    return RayProjection(camera, features.pixel_scale, ((width - 1) / 2, (height - 1) / 2))
