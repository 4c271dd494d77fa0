"""Draws keypoints, matches and tracks on 8-bit BGR images."""

import cv2
import numpy as np

from superpoint_ros.datatypes import Matrix, Tracks
from superpoint_ros.images import BgrImage, Image, to_8bit, to_gray

Color = tuple[int, int, int]

GREEN, BLUE, RED = (80, 230, 80), (255, 150, 40), (60, 60, 255)
MAX_COLOR_AGE = 20  # frames, after which a track's color stops changing
MAX_MATCH_LINES = 150
FRACTION_BITS = 4  # OpenCV draws at fixed-point positions
MARKER_RADIUS = 2 << FRACTION_BITS


def make_canvas(image: Image) -> BgrImage:
    """Return a gray copy of `image` with three channels, to draw on."""
    return np.asarray(cv2.cvtColor(to_8bit(to_gray(image)), cv2.COLOR_GRAY2BGR), np.uint8)


def draw_keypoints(canvas: BgrImage, keypoints: Matrix, color: Color = GREEN) -> BgrImage:
    """Draw a circle at each of `keypoints`, [N, 2] in pixels, and return `canvas`."""
    for point in _to_fixed_point(keypoints):
        cv2.circle(canvas, point, MARKER_RADIUS, color, 1, cv2.LINE_AA, FRACTION_BITS)
    return canvas


def draw_tracks(canvas: BgrImage, tracks: Tracks) -> BgrImage:
    """Draw each track's latest displacement, from red for a new track to blue for an old one, and return `canvas`."""
    starts, ends = _to_fixed_point(tracks.previous), _to_fixed_point(tracks.positions)
    for start, end, color in zip(starts, ends, _blend_red_to_blue(tracks.ages / MAX_COLOR_AGE), strict=True):
        cv2.line(canvas, start, end, color, 1, cv2.LINE_AA, FRACTION_BITS)
        cv2.circle(canvas, end, MARKER_RADIUS, color, -1, cv2.LINE_AA, FRACTION_BITS)
    return canvas


def draw_depths(canvas: BgrImage, pixels: Matrix, depths: Matrix) -> BgrImage:
    """Draw a disc at each of `pixels` [N, 2], from red for the least of `depths` [N] to blue, and return `canvas`."""
    colors = _blend_red_to_blue(np.argsort(np.argsort(depths)) / max(len(depths), 1))
    for point, color in zip(_to_fixed_point(pixels), colors, strict=True):
        cv2.circle(canvas, point, MARKER_RADIUS, color, -1, cv2.LINE_AA, FRACTION_BITS)
    return canvas


def draw_matches(image0: Image, image1: Image, points0: Matrix, points1: Matrix) -> BgrImage:
    """Return the images side by side, with the matched points [N, 2] and lines between at most MAX_MATCH_LINES."""
    halves = draw_keypoints(make_canvas(image0), points0), draw_keypoints(make_canvas(image1), points1)
    height = max(map(len, halves))
    canvas = np.hstack([np.pad(half, ((0, height - len(half)), (0, 0), (0, 0))) for half in halves])
    stride, offset = len(points0) // MAX_MATCH_LINES + 1, np.array([halves[0].shape[1], 0])
    for start, end in zip(_to_fixed_point(points0[::stride]), _to_fixed_point(points1[::stride] + offset), strict=True):
        cv2.line(canvas, start, end, BLUE, 1, cv2.LINE_AA, FRACTION_BITS)
    return canvas


def _blend_red_to_blue(fractions: Matrix) -> list[list[float]]:
    weights = np.minimum(fractions, 1)[:, None]
    return (weights * BLUE + (1 - weights) * RED).tolist()


def _to_fixed_point(points: Matrix) -> list[list[int]]:
    return np.rint(points * 2**FRACTION_BITS).astype(int).tolist()
