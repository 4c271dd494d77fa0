"""Generated rooms: boxes in perspective, with the long edges, plain walls and repeated patterns of buildings."""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from superpoint_ros.scenes.shapes import CANVAS, Plane, generate_smooth_field, sample_log_uniform, sample_texture_patch

Points = NDArray[np.floating]

SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
MIN_DEPTH = 0.25  # of the room's depth. A closer face would project far outside the canvas
FACE_SIDE_RANGE = (6, CANVAS)  # pixels


def _draw_tiles(rng: Generator, face: Plane) -> None:
    """Tiles, bricks, planks or slats."""
    pitch = np.array([sample_log_uniform(rng, 7, 110) for _ in range(2)])
    pitch[rng.integers(2)] *= rng.choice([1, 1, 6, 200])
    y, x = np.ogrid[: face.shape[0], : face.shape[1]]
    row, down = np.divmod(y / pitch[0] + 0.5, 1)
    column, along = np.divmod(x / pitch[1] + 0.5 + row * rng.choice([0, 0, 0.5, 0.37]), 1)
    shades = rng.normal(0, rng.exponential(0.04), (128, 128))
    face += shades[row.astype(int) % 128, column.astype(int) % 128]
    joint = min(sample_log_uniform(rng, 1, 16), pitch.min() / 2)
    face += rng.normal(-0.08, 0.15) * np.maximum(
        np.clip(joint - down * pitch[0], 0, 1), np.clip(joint - along * pitch[1], 0, 1)
    )


def _draw_panels(rng: Generator, face: Plane, depth: int = 2) -> None:
    """Draw equal panels in frames, which may be subdivided."""
    rows, columns = rng.integers(1, 5, 2)
    height, width = face.shape[0] // rows, face.shape[1] // columns
    margin = 1 + int(min(height, width) * rng.uniform(0, 0.55) ** 2)
    if min(height, width) < 2 * margin + 6:
        return
    panel = np.full((height - 2 * margin, width - 2 * margin), rng.normal(0, rng.choice([0.02, 0.2])), np.float32)
    if depth and rng.random() < 0.6:
        _draw_panels(rng, panel, depth - 1)
    if rng.random() < 0.4:  # a handle or a label
        y, x = rng.integers(np.array(panel.shape))
        panel[y : y + int(sample_log_uniform(rng, 2, 40)), x : x + int(sample_log_uniform(rng, 2, 40))] += rng.normal(
            0, 0.3
        )
    bevel = int(rng.integers(4))
    panel[:bevel] = panel[:, :bevel] = rng.normal(0, 0.15)
    panel[::-1][:bevel] = panel[:, ::-1][:, :bevel] = rng.normal(0, 0.15)
    for y, x in product(np.arange(rows) * height + margin, np.arange(columns) * width + margin):
        face[y : y + len(panel), x : x + panel.shape[1]] += panel + rng.normal(0, 0.015)


def _render_surface(rng: Generator, height: int, width: int, level: float, poster: Plane) -> Plane:
    face = sample_texture_patch(rng, height, width) * np.float32(sample_log_uniform(rng, 0.001, 0.07)) + np.float32(
        level
    )
    kind = rng.random()
    if kind < 0.25:
        _draw_tiles(rng, face)
    elif kind < 0.55:
        _draw_panels(rng, face)
    elif kind < 0.65:
        y, x = rng.integers(np.subtract(poster.shape, face.shape) + 1)
        face += (poster[y : y + height, x : x + width] - 0.5) * np.float32(rng.uniform(0.2, 1))
    light = cv2.resize(generate_smooth_field(rng, 8, 3), (width, height), interpolation=cv2.INTER_CUBIC)
    return np.asarray(face * np.exp(light * np.float32(rng.exponential(0.12))))


def _iter_visible_faces(center: Points, half_extents: Points, rotation: Points, inside: bool) -> Iterator[Points]:
    """Yield the [4, 3] corners of each face of a box that is visible from the origin."""
    for axis, side in product(range(3), (-1, 1)):
        corners = center + np.roll(np.c_[np.full(4, side), 2 * SQUARE - 1], axis, 1) * half_extents @ rotation.T
        if (corners[0] @ rotation[:, axis] * side > 0) == inside:
            yield corners


def _paste_face(canvas: Plane, face: Plane, vertices: Points) -> None:
    low, high = np.clip([vertices.min(0) - 2, vertices.max(0) + 3], 0, CANVAS).astype(int)
    background = canvas[low[1] : high[1], low[0] : high[0]]
    if background.size:
        edges = SQUARE * face.shape[::-1] - 0.5
        warp = cv2.getPerspectiveTransform(edges.astype(np.float32), (vertices - low).astype(np.float32))
        paint, opacity = (
            cv2.warpPerspective(plane, warp, background.shape[::-1]) for plane in (face, np.ones_like(face))
        )
        background += paint - opacity * background


def draw_room(rng: Generator, poster: Plane) -> Plane:
    """Return a CANVAS² image. Some of its surfaces show parts of `poster`, which has the same size."""
    rotation = np.asarray(cv2.Rodrigues(rng.normal(0, [0.25, 0.5, 0.05]))[0], np.float64)
    focal = CANVAS * rng.uniform(0.7, 1.4)
    boxes = [(np.array([0, 0, 1.1]), rng.uniform(0.4, 0.7, 3), rotation, True)]
    for depth in np.sort(rng.uniform(0.5, 1.5, int(sample_log_uniform(rng, 20, 140))))[::-1]:
        center = np.r_[rng.uniform(-0.55, 0.55, 2) * CANVAS / focal, 1] * depth
        half_extents = np.array([sample_log_uniform(rng, 0.004, 0.3) for _ in range(3)]) * depth
        misalignment = cv2.Rodrigues(rng.normal(0, [0.2, 1, 0.2]) * (rng.random() < 0.25))[0]
        boxes.append((center, half_extents, rotation @ misalignment, False))

    canvas = _render_surface(rng, CANVAS, CANVAS, rng.uniform(0.1, 0.9), poster)
    for box in boxes:
        level = rng.uniform(0.05, 0.9)
        for corners in _iter_visible_faces(*box):
            if corners[:, 2].min() > MIN_DEPTH:
                vertices = corners[:, :2] / corners[:, 2:] * focal + CANVAS / 2
                width, height = (
                    np.linalg.norm(vertices[[1, 3]] - vertices[0], axis=1).clip(*FACE_SIDE_RANGE).astype(int)
                )
                _paste_face(
                    canvas, _render_surface(rng, height, width, level * rng.uniform(0.55, 1.2), poster), vertices
                )
    return canvas
