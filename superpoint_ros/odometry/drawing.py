"""A plot of an estimated and a true path, without Matplotlib."""

import cv2
import numpy as np

from superpoint_ros.datatypes import Matrix
from superpoint_ros.drawing import FRACTION_BITS, make_canvas
from superpoint_ros.images import BgrImage, GrayImage

TRUE_COLOR, ESTIMATE_COLOR, GRID_COLOR, TEXT_COLOR = (190, 190, 190), (180, 90, 0), (238, 238, 238), (60, 60, 60)
GRID_SPACING = 0.25  # meters
FILL_RATIO = 0.85


def draw_paths(image: GrayImage, positions: Matrix, true_positions: Matrix) -> BgrImage:
    """Return `image` beside a top view of two paths, [N, 3] and [M, 3] meters with x right and z forward."""
    side = image.shape[0]
    plot = np.full((side, side, 3), 255, np.uint8)
    low, high = true_positions[:, ::2].min(0), true_positions[:, ::2].max(0)
    scale = FILL_RATIO * side / max((high - low).max(), GRID_SPACING)
    grid_lines = np.arange(0, side, GRID_SPACING * scale).astype(int)
    plot[grid_lines], plot[:, grid_lines] = GRID_COLOR, GRID_COLOR
    curves = (("true path", true_positions, TRUE_COLOR, 7), ("estimated path", positions, ESTIMATE_COLOR, 1))
    for row, (label, path, color, thickness) in enumerate(curves, start=1):
        pixels = (path[:, ::2] - (low + high) / 2) * [scale, -scale] + side / 2
        vertices = np.rint(pixels * 2**FRACTION_BITS).astype(np.int32)
        cv2.polylines(plot, [vertices], False, color, thickness, cv2.LINE_AA, FRACTION_BITS)
        cv2.line(plot, (12, 22 * row - 5), (42, 22 * row - 5), color, thickness, cv2.LINE_AA)
        _draw_label(plot, label, (52, 22 * row))
    _draw_label(plot, f"top view, grid of {GRID_SPACING:g} m", (12, side - 12))
    return np.hstack([make_canvas(image), plot])


def _draw_label(plot: BgrImage, text: str, position: tuple[int, int]) -> None:
    cv2.putText(plot, text, position, cv2.FONT_HERSHEY_SIMPLEX, 0.5, TEXT_COLOR, 1, cv2.LINE_AA)
