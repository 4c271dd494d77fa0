"""Kernels on rays and epipolar lines.

A `lens` is `RayProjection.lens`: the focal length, the distortion and `is_spherical`.
`is_spherical` selects unit rays, whose errors are angles, over homogeneous image points, whose errors are distances.
"""

from typing import Any

import numpy as np

from superpoint_ros.core.kernels.jit import inlined, kernel


@inlined
def _unproject(points: Any, i: int, lens: Any) -> tuple[float, float, float]:
    focal, distortion, is_spherical = lens
    x, y = points[i, 0] * (1 / focal), points[i, 1] * (1 / focal)
    if is_spherical:
        scale = 4 / (4 + x * x + y * y)
        return x * scale, y * scale, 2 * scale - 1
    return x, y, 1 + distortion * focal * focal * (x * x + y * y)


@kernel
def unproject_points(points: Any, lens: Any, rays: Any) -> None:
    """Fill [N, 3] `rays` from [N, 2] `points`, by the inverse stereographic projection or the division model."""
    for i in range(len(points)):
        rays[i, 0], rays[i, 1], rays[i, 2] = _unproject(points, i, lens)


@kernel
def normalize_points(points: Any, lens: Any, normalized: Any) -> None:
    """Fill [N, 2] `normalized` with x/z and y/z: NaN unless the ray is spherical and points forward."""
    for i in range(len(points)):
        x, y, z = _unproject(points, i, lens)
        scale = 1 / z if z > 0 and lens[2] else np.nan
        normalized[i, 0], normalized[i, 1] = x * scale, y * scale


@kernel
def interpolate_table(table: Any, step: float, pixels: Any, points: Any) -> None:
    """Fill [N, 2] `points` bilinearly from a [H, W, 2] `table` with one entry every `step` pixels."""
    for i in range(len(pixels)):
        x, y = pixels[i, 0] / step, pixels[i, 1] / step
        column, row = int(max(0.0, min(x, table.shape[1] - 2))), int(max(0.0, min(y, table.shape[0] - 2)))
        x, y = x - column, y - row
        for axis in range(2):
            top = table[row, column, axis] * (1 - x) + table[row, column + 1, axis] * x
            bottom = table[row + 1, column, axis] * (1 - x) + table[row + 1, column + 1, axis] * x
            points[i, axis] = top * (1 - y) + bottom * y


@inlined
def compute_line(matrix: Any, ray: Any, is_spherical: bool) -> tuple[float, float, float, float]:
    """Return the epipolar line of `ray`, and the squared norm that turns its product with a ray into an error."""
    x, y, z = ray
    a = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z
    b = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z
    c = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z
    return a, b, c, a * a + b * b + c * c * is_spherical + 1e-30


@inlined
def _compute_scaled_line(matrix: Any, points: Any, i: int, lens: Any, max_error: float) -> tuple[float, float, float]:
    a, b, c, squared_norm = compute_line(matrix, _unproject(points, i, lens), lens[2])
    scale = lens[0] / (max_error * np.sqrt(squared_norm))
    return a * scale, b * scale, c * scale


@kernel
def compute_lines(matrix: Any, points: Any, lens: Any, max_error: float, lines: Any) -> None:
    """Fill [N, 3] `lines`, scaled so that their product with a ray is its error over `max_error`."""
    for i in range(len(points)):
        lines[i, 0], lines[i, 1], lines[i, 2] = _compute_scaled_line(matrix, points, i, lens, max_error)


@kernel
def compute_line_errors(matrix: Any, points0: Any, points1: Any, lens: Any, max_error: float, errors: Any) -> None:
    """Fill [N] `errors` with the distances of `points1` from the lines of `points0`, over `max_error`."""
    for i in range(len(points0)):
        (a, b, c), (x, y, z) = _compute_scaled_line(matrix, points0, i, lens, max_error), _unproject(points1, i, lens)
        errors[i] = abs(a * x + b * y + c * z)
