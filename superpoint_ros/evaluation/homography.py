"""Accuracy on HPatches-style scenes: images 1 to N, and a homography H_1_N from the first to each other."""

import math
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from superpoint_ros import drawing
from superpoint_ros.core import Features
from superpoint_ros.datatypes import Matrix
from superpoint_ros.errors import ImageError, InputError
from superpoint_ros.evaluation.methods import DescriptorMethod
from superpoint_ros.evaluation.metrics import (
    Result,
    compute_error_auc,
    compute_error_curve,
    compute_mean,
    compute_nearest_distances,
    iter_permutations,
    match_mutual_neighbors,
)
from superpoint_ros.images import Image
from superpoint_ros.io.sources.files import list_images, read_image
from superpoint_ros.text_files import read_rows

HOMOGRAPHY_PREFIX = "H_1_"
LONGER_SIDE = 640  # pixels, to which every image is resized
MAX_MATCH_ERROR = 3.0  # pixels
MAX_CORNER_ERROR = 5.0  # pixels
ILLUSTRATED_SCENE_COUNT = 2
PAIR_METRICS = ("repeatability", "localization_px", "match", "mma1", "mma3", "matcher_correct", "matcher_precision")


def find_scenes(directory: Path) -> list[Path]:
    """Return `directory` if it is a scene, and its subdirectories that are."""
    patterns = f"{HOMOGRAPHY_PREFIX}*", f"*/{HOMOGRAPHY_PREFIX}*"
    return sorted({file.parent for pattern in patterns for file in directory.glob(pattern)})


def find_homography_files(scene: Path) -> list[Path]:
    """Return the scene's files H_1_N or H_1_N.txt."""
    files = scene.glob(f"{HOMOGRAPHY_PREFIX}*")
    return sorted(file for file in files if _get_image_number(file).isdigit() and file.suffix in ("", ".txt"))


def evaluate_scenes(method: DescriptorMethod, scenes: list[Path], on_pair: Callable[[], None]) -> Result:
    """Score `method` on each pair of image 1 and another image, following Balntas et al., HPatches, CVPR 2017."""
    result, corner_errors = Result(), []
    rows: list[dict[str, float]] = []
    for scene_index, scene in enumerate(scenes):
        image0, resize0 = _load_resized_image(scene, "1")
        features0 = method.extract_image(image0)
        for pair_index, file in enumerate(find_homography_files(scene)):
            image1, resize1 = _load_resized_image(scene, _get_image_number(file))
            homography = resize1 @ _read_homography(file) @ np.linalg.inv(resize0)
            features1 = method.extract_image(image1)
            points0, points1 = match_mutual_neighbors(features0, features1)
            errors = _compute_transfer_errors(points0, points1, homography)
            is_correct = errors <= MAX_MATCH_ERROR
            rows.append(
                _score_detections(features0, features1, homography, image0.shape, image1.shape)
                | _score_matcher(method, features0, features1, homography)
                | {
                    "match": is_correct.sum() / method.max_keypoints,
                    "mma1": compute_mean(errors <= 1) or 0,
                    "mma3": compute_mean(is_correct) or 0,
                }
            )
            for permutation in iter_permutations(points0, points1):
                corner_errors.append(_compute_corner_error(*permutation, homography, image0.shape))
            if pair_index == 0 and scene_index % math.ceil(len(scenes) / ILLUSTRATED_SCENE_COUNT) == 0:
                result.add_image(
                    f"{scene.name} 1 to {_get_image_number(file)}: {is_correct.sum()} correct matches of {len(errors)}",
                    drawing.draw_matches(image0, image1, points0[is_correct], points1[is_correct]),
                )
            on_pair()
    if not rows:
        raise InputError(f"{scenes[0]} has no file named like {HOMOGRAPHY_PREFIX}2")
    for name in PAIR_METRICS:
        result.metrics[name] = compute_mean(row[name] for row in rows if name in row)
    result.metrics["homog"] = compute_error_auc(corner_errors, MAX_CORNER_ERROR)
    result.curves["corner_error"] = compute_error_curve(corner_errors, MAX_CORNER_ERROR)
    return result


def _get_image_number(homography_file: Path) -> str:
    return homography_file.stem.removeprefix(HOMOGRAPHY_PREFIX)


def _load_resized_image(scene: Path, number: str) -> tuple[Image, Matrix]:
    """Return the image at LONGER_SIDE, and the 3×3 transform from its original pixels."""
    file = next((file for file in list_images(scene) if file.stem == number), None)
    if file is None:
        raise InputError(f"{scene} has no image {number}")
    try:
        image = read_image(file)
    except ImageError as error:
        raise InputError(f"{file}: {error}") from error
    height, width = (max(round(side * LONGER_SIDE / max(image.shape)), 1) for side in image.shape)
    transform = np.diag([width / image.shape[1], height / image.shape[0], 1])
    transform[:2, 2] = (np.diag(transform)[:2] - 1) / 2
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), transform


def _read_homography(file: Path) -> Matrix:
    cells = [cell for row in read_rows(file) for cell in row.cells if cell]
    try:
        matrix = np.array(cells, float).reshape(3, 3)
        np.linalg.inv(np.asarray_chkfinite(matrix))
    except ValueError as error:
        raise InputError(f"{file} is not an invertible 3×3 matrix: {error}") from error
    return matrix


def _warp_points(points: Matrix, homography: Matrix) -> Matrix:
    return np.asarray(cv2.perspectiveTransform(points.astype(float)[None], homography)[0]) if len(points) else points


def _compute_transfer_errors(points0: Matrix, points1: Matrix, homography: Matrix) -> Matrix:
    return np.linalg.norm(_warp_points(points0, homography) - points1, axis=1)


def _compute_repeat_distances(points: Matrix, others: Matrix, homography: Matrix, shape: tuple[int, ...]) -> Matrix:
    """Return, for each point that is visible in the other image of `shape`, its distance to the nearest of `others`."""
    warped_points = _warp_points(points, homography)
    is_visible = ((warped_points >= -0.5) & (warped_points <= np.array(shape[::-1]) - 0.5)).all(1)
    return compute_nearest_distances(warped_points[is_visible], others)


def _score_detections(
    features0: Features, features1: Features, homography: Matrix, shape0: tuple[int, ...], shape1: tuple[int, ...]
) -> dict[str, float]:
    distances = np.r_[
        _compute_repeat_distances(features0.keypoints, features1.keypoints, homography, shape1),
        _compute_repeat_distances(features1.keypoints, features0.keypoints, np.linalg.inv(homography), shape0),
    ]
    repeated = distances[distances <= MAX_MATCH_ERROR]
    localization = {"localization_px": float(repeated.mean())} if len(repeated) else {}
    return {"repeatability": len(repeated) / max(len(distances), 1)} | localization


def _score_matcher(
    method: DescriptorMethod, features0: Features, features1: Features, homography: Matrix
) -> dict[str, float]:
    indices0, indices1 = method.match_pair(features0, features1).T
    errors = _compute_transfer_errors(features0.keypoints[indices0], features1.keypoints[indices1], homography)
    is_correct = errors <= MAX_MATCH_ERROR
    precision = {"matcher_precision": float(is_correct.mean())} if len(errors) else {}
    return {"matcher_correct": is_correct.sum() / method.max_keypoints} | precision


def _compute_corner_error(points0: Matrix, points1: Matrix, homography: Matrix, shape: tuple[int, ...]) -> float:
    """Return the mean distance between the image's corners under `homography` and under one fitted to the points."""
    if len(points0) < 4:
        return np.inf
    estimate = cv2.findHomography(points0, points1, cv2.USAC_MAGSAC, MAX_MATCH_ERROR, None, 10000, 0.9999)[0]
    if estimate is None:
        return np.inf
    corners = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]) * shape[::-1]
    return float(_compute_transfer_errors(corners, _warp_points(corners, homography), np.asarray(estimate)).mean())
