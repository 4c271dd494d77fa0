"""The result type and the numerical helpers that all evaluations share."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypedDict

import cv2
import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import Matrix
from superpoint_ros.geometry.trajectory import Trajectory
from superpoint_ros.images import BgrImage
from superpoint_ros.matching.nearest_neighbor import match_mutual_nearest, normalize_descriptors

RANSAC_REPEATS = 3
MAX_IMAGE_WIDTH = 1000
JPEG_QUALITY = 75
CURVE_POINT_COUNT = 41

Metrics = dict[str, float | None]  # None: undefined for this input
Curve = tuple[list[float], list[float]]  # x and y


class WeakFrame(TypedDict):
    """A frame with few tracks, as results.json lists it."""

    frame: int
    name: str
    stamp: int
    tracks: int


@dataclass
class Result:
    """The evaluation of one method on one input."""

    metrics: Metrics = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    images: list[tuple[str, str]] = field(default_factory=list)  # caption, and JPEG in base64
    weakest_frames: list[WeakFrame] = field(default_factory=list)
    trajectory: Trajectory | None = None

    def add_image(self, caption: str, image: BgrImage) -> None:
        """Add an illustration for the report."""
        height, width = image.shape[:2]
        scale = min(1, MAX_IMAGE_WIDTH / max(width, height))
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        jpeg = cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
        self.images.append((caption, base64.b64encode(jpeg.tobytes()).decode()))

    def add_paths(self, estimated_positions: Matrix, true_positions: Matrix | None) -> None:
        """Add [N, 3] positions as curves, projected on the two axes along which the path extends most."""
        extents = np.ptp(estimated_positions if true_positions is None else true_positions, axis=0)
        x_axis, y_axis = np.sort(np.argsort(extents)[1:])
        for name, positions in (("path", estimated_positions), ("true_path", true_positions)):
            if positions is not None:
                self.curves[name] = positions[:, x_axis].tolist(), positions[:, y_axis].tolist()


def match_mutual_neighbors(features0: Features, features1: Features) -> tuple[Matrix, Matrix]:
    """Return the [N, 2] positions of mutual nearest neighbors, with no further test, in the order of `features0`."""
    descriptors = normalize_descriptors(features0), normalize_descriptors(features1)
    indices0, indices1, _ = match_mutual_nearest(*descriptors, ratio=1)
    order = np.argsort(indices0)
    return features0.keypoints[indices0[order]].astype(float), features1.keypoints[indices1[order]].astype(float)


def compute_nearest_distances(points: Matrix, others: Matrix) -> Matrix:
    """Return the distance from each of `points` [N, 2] to the nearest of `others` [M, 2], or infinity if M is 0."""
    if not len(points) or not len(others):
        return np.full(len(points), np.inf)
    matches = cv2.BFMatcher().match(points.astype(np.float32), others.astype(np.float32))
    return np.array([match.distance for match in matches])


def iter_permutations(points0: Matrix, points1: Matrix) -> Iterator[tuple[Matrix, Matrix]]:
    """Yield RANSAC_REPEATS permutations of the correspondences.

    OpenCV's RANSAC has a fixed seed, so permuting the input varies its samples.
    """
    for seed in range(RANSAC_REPEATS):
        order = np.random.default_rng(seed).permutation(len(points0))
        yield points0[order], points1[order]


def compute_mean(values: Iterable[float]) -> float | None:
    """Return the mean, or None if there are no values."""
    values = list(values)
    return float(np.mean(values)) if values else None


def compute_error_auc(errors: list[float], max_error: float) -> float | None:
    """Return the area under the cumulative distribution of `errors` up to `max_error`, scaled to at most 1."""
    return compute_mean(1 - error / max_error if error < max_error else 0 for error in errors)


def compute_error_curve(errors: list[float], max_error: float) -> Curve:
    """Return the cumulative distribution of `errors` up to `max_error`."""
    thresholds = np.linspace(0, max_error, CURVE_POINT_COUNT)
    return thresholds.tolist(), (np.array(errors) <= thresholds[:, None]).mean(1).tolist()


def compute_rotation_degrees(rotation: Matrix) -> float:
    """Return the angle of a 3×3 `rotation`."""
    return compute_angle_degrees((np.trace(rotation) - 1) / 2)


def compute_angle_degrees(cosine: float) -> float:
    """Return the angle of `cosine`, which rounding may have taken past 1."""
    return float(np.rad2deg(np.arccos(np.clip(cosine, -1, 1))))


def compute_rms_distance(positions: Matrix, true_positions: Matrix) -> float:
    """Return the root mean square distance between two [N, 3] arrays."""
    return float(np.sqrt(np.mean(np.sum((positions - true_positions) ** 2, axis=1))))
