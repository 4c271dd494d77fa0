"""Steerers: matrices that model an image rotation in descriptor space.

Reference: Bökman, Edstedt, Felsberg and Kahl, "Steerers: A framework for rotation equivariant keypoint descriptors",
CVPR 2024. Here the descriptor is fixed, and each matrix is a least-squares fit on generated scenes.

An array of steerers is [R, D, D]. `descriptors @ steerers[k]` is proportional to the descriptors of the image rotated
by (k + 1) / (R + 1) of a turn, from the x axis towards the y axis (clockwise on a screen).
"""

import contextlib
import hashlib
import tempfile
from collections.abc import Callable
from functools import lru_cache
from itertools import permutations
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from superpoint_ros.cache import get_cache_directory
from superpoint_ros.core import Features
from superpoint_ros.datatypes import Floats
from superpoint_ros.errors import InputError
from superpoint_ros.images import GrayImage
from superpoint_ros.messages.steerers import dequantize_steerers, quantize_steerers
from superpoint_ros.scenes.shapes import generate_scene

BUNDLED_DIRECTORY = Path(__file__).parent / "models" / "bundled"
ROTATION_COUNT = 12
SCENE_COUNT = 2  # more do not improve the matches
VIEW_SIZE = 320
VIEW_SCALE = 0.9  # the scene still fills the view at any rotation
MAX_REPROJECTION_ERROR = 2.5  # pixels between two detections of one point
RIDGE_WEIGHT = 0.01  # relative to the mean eigenvalue of the descriptors' second moment

Extract = Callable[[GrayImage], Features]


def get_steerers(features: Features) -> Floats | None:
    """Return the steerers that `features` carry, else the bundled ones of their descriptor space, else None."""
    steerers = features.steerers
    if steerers is None:
        steerers = load_bundled_steerers(features.descriptor_space)
    if steerers is not None and steerers.shape[1:] != features.descriptors.shape[1:] * 2:
        raise InputError(f"steerers of shape {steerers.shape} do not fit descriptors of {features.descriptors.shape}")
    return steerers


def get_steerers_file_name(descriptor_space: str) -> str:
    """A descriptor space is text from a model file or a topic, so the name holds only its hash."""
    return f"steerers-{hashlib.sha256(descriptor_space.encode(errors='replace')).hexdigest()[:16]}.npy"


@lru_cache(maxsize=16)
def load_bundled_steerers(descriptor_space: str) -> Floats | None:
    """Return the steerers that ship for `descriptor_space`, or None."""
    path = BUNDLED_DIRECTORY / get_steerers_file_name(descriptor_space)
    return dequantize_steerers(np.load(path)) if path.is_file() else None


def load_or_fit_steerers(descriptor_space: str, extract: Extract) -> Floats:
    """Return the bundled or cached steerers of `descriptor_space`; otherwise fit them with `extract` and cache them."""
    if (steerers := load_bundled_steerers(descriptor_space)) is not None:
        return steerers
    path = get_cache_directory() / "steerers" / get_steerers_file_name(descriptor_space)
    with contextlib.suppress(OSError, ValueError, EOFError):  # a missing or damaged file is fitted again
        return dequantize_steerers(np.load(path))
    quantized = fit_steerers(extract)
    with contextlib.suppress(OSError):  # without a writable cache, each start fits them
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            np.save(Path(directory, path.name), quantized)
            Path(directory, path.name).replace(path)
    return dequantize_steerers(quantized)


def fit_steerers(extract: Extract, scene_count: int = SCENE_COUNT) -> NDArray[np.int8]:
    """Fit quantized steerers by ridge regression, on all pairs of rotated views of `scene_count` generated scenes."""
    moments = sum(_compute_moments(extract, _generate_training_scene(seed)) for seed in range(scene_count))
    second, cross = np.asarray(moments)
    identity = np.eye(second.shape[1])
    ridge = RIDGE_WEIGHT * np.trace(second, axis1=1, axis2=2)[:, None, None] / len(identity) + 1e-6
    return quantize_steerers(np.linalg.solve(second + ridge * identity, cross))


@lru_cache(maxsize=SCENE_COUNT)
def _generate_training_scene(seed: int) -> GrayImage:
    return generate_scene(np.random.default_rng(seed))


def _compute_moments(extract: Extract, scene: GrayImage) -> NDArray[np.float64]:
    """Return [2, R, D, D]: XᵀX and XᵀY, where Y holds the descriptors X after each rotation."""
    from scipy.spatial import KDTree

    views = [_extract_rotated_view(extract, scene, 360 * step / ROTATION_COUNT) for step in range(ROTATION_COUNT)]
    points, descriptors = zip(*views, strict=True)
    trees, size = [KDTree(view_points) for view_points in points], descriptors[0].shape[1]
    moments = np.zeros((2, ROTATION_COUNT - 1, size, size))
    for first, second in permutations(range(ROTATION_COUNT), 2):
        distances, nearest = trees[second].query(points[first], distance_upper_bound=MAX_REPROJECTION_ERROR)
        is_repeated = np.isfinite(distances)
        x, y = descriptors[first][is_repeated], descriptors[second][nearest[is_repeated]]
        moments[:, (second - first) % ROTATION_COUNT - 1] += x.T @ x, x.T @ y
    return moments


def _extract_rotated_view(extract: Extract, scene: GrayImage, degrees: float) -> tuple[Floats, Floats]:
    """Return the view's keypoints in the scene's coordinates, and their descriptors."""
    center = (len(scene) - 1) / 2
    to_view = np.asarray(cv2.getRotationMatrix2D((center, center), -degrees, VIEW_SCALE), float)
    to_view[:, 2] += (VIEW_SIZE - 1) / 2 - center
    features = extract(np.asarray(cv2.warpAffine(scene, to_view, (VIEW_SIZE, VIEW_SIZE)), np.uint8))
    points = (features.keypoints - to_view[:, 2]) @ np.linalg.inv(to_view[:, :2]).T
    return points.astype(np.float32), np.asarray(features.descriptors, np.float32)
