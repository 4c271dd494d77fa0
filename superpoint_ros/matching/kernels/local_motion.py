"""Kernels that relate each match to its neighbors. `neighbors` is [N, K], and column 0 is the match itself."""

from typing import Any

import numpy as np

from superpoint_ros.core.kernels.jit import inlined, kernel
from superpoint_ros.matching.kernels.spatial import find_window

MAX_SCALE_CHANGE = 4.0
RELATIVE_TOLERANCE = 0.3  # of a neighbor's distance; allows for foreshortening and parallax
ABSOLUTE_TOLERANCE = 2.0  # pixels
REWEIGHTING_ROUNDS = 3
RIDGE_WEIGHT = 200.0  # squared pixels; determines the linear part where the neighbors are collinear
NOISE_VARIANCE = 0.5  # squared pixels
MIN_TOLERANCE = 3.0  # pixels between a match and what its neighbors predict
TOLERANCE_PER_SPREAD = 3.0
MAX_SPREAD = 3.0  # neighbors that disagree by more are no evidence for a wider tolerance
MIN_RADIUS = 4.0  # pixels, of a search window
RADIUS_PER_SPREAD = 3.0
RADIUS_PER_ERROR = 1.5  # a match that its neighbors do not predict may lie on another surface


@inlined
def _solve_symmetric(xx: float, xy: float, yy: float, x: float, y: float) -> tuple[float, float]:
    inverse = 1 / (xx * yy - xy * xy)
    return (yy * x - xy * y) * inverse, (xx * y - xy * x) * inverse


@kernel
def count_consistent_neighbors(points0: Any, points1: Any, neighbors: Any, offsets: Any, counts: Any) -> None:
    """Count the most neighbors that agree with one similarity transform about each match, up to a majority.

    Each neighbor gives one hypothesis. `offsets` is [5, K - 1] scratch.
    """
    size = neighbors.shape[1] - 1
    for i in range(len(neighbors)):
        for k in range(size):
            n = neighbors[i, k + 1]
            offsets[0, k], offsets[1, k] = points0[n, 0] - points0[i, 0], points0[n, 1] - points0[i, 1]
            offsets[2, k], offsets[3, k] = points1[n, 0] - points1[i, 0], points1[n, 1] - points1[i, 1]
            length = np.sqrt(offsets[2, k] * offsets[2, k] + offsets[3, k] * offsets[3, k])
            offsets[4, k] = (RELATIVE_TOLERANCE * length + ABSOLUTE_TOLERANCE) ** 2
        counts[i] = 0
        for h in range(size):
            x0, y0, x1, y1 = offsets[0, h], offsets[1, h], offsets[2, h], offsets[3, h]
            a, b = (x0 * x1 + y0 * y1) / (x0 * x0 + y0 * y0), (x0 * y1 - y0 * x1) / (x0 * x0 + y0 * y0)
            if MAX_SCALE_CHANGE**-2 < a * a + b * b < MAX_SCALE_CHANGE**2:
                count = 0
                for k in range(size):
                    dx = a * offsets[0, k] - b * offsets[1, k] - offsets[2, k]
                    dy = b * offsets[0, k] + a * offsets[1, k] - offsets[3, k]
                    count += dx * dx + dy * dy < offsets[4, k]
                counts[i] = max(counts[i], count)
                if 2 * count > size:
                    break


@kernel
def remove_linear_motion(points0: Any, points1: Any, linear: Any, flows: Any) -> None:
    """Fill `linear` with the 2×2 part of one affine fit, and `flows` with `points1 - points0 @ linear`."""
    mean_x = mean_y = xy = xu = yu = xv = yv = 0.0
    xx = yy = 1.0
    for i in range(len(points0)):
        mean_x, mean_y = mean_x + points0[i, 0], mean_y + points0[i, 1]
    mean_x, mean_y = mean_x / len(points0), mean_y / len(points0)
    for i in range(len(points0)):
        x, y, u, v = points0[i, 0] - mean_x, points0[i, 1] - mean_y, points1[i, 0], points1[i, 1]
        xx, xy, yy, xu, yu, xv, yv = xx + x * x, xy + x * y, yy + y * y, xu + x * u, yu + y * u, xv + x * v, yv + y * v
    linear[0, 0], linear[1, 0] = _solve_symmetric(xx, xy, yy, xu, yu)
    linear[0, 1], linear[1, 1] = _solve_symmetric(xx, xy, yy, xv, yv)
    for i in range(len(points0)):
        for axis in range(2):
            flows[i, axis] = points1[i, axis] - points0[i, 0] * linear[0, axis] - points0[i, 1] * linear[1, axis]


@kernel
def fit_local_affines(points: Any, flows: Any, neighbors: Any, weights: Any, models: Any, spreads: Any) -> None:
    """Fit the flow around each point to its neighbors alone, by iteratively reweighted least squares.

    Args:
        points: [N, 2].
        flows: [N, 2] displacements.
        neighbors: [N, K].
        weights: [K] scratch.
        models: [N, 2, 3] output: the flow at an offset (x, y) from the point is `model @ (x, y, 1)`.
        spreads: [N] output: the neighbors' mean residual.
    """
    size = neighbors.shape[1]
    for i in range(len(neighbors)):
        weights[:] = 1
        for _ in range(REWEIGHTING_ROUNDS):
            w = wx = wy = wu = wv = xx = xy = yy = xu = yu = xv = yv = 0.0
            for k in range(1, size):
                n, weight = neighbors[i, k], weights[k]
                x, y, u, v = points[n, 0] - points[i, 0], points[n, 1] - points[i, 1], flows[n, 0], flows[n, 1]
                x_weight, y_weight = weight * x, weight * y
                w, wx, wy, wu, wv = w + weight, wx + x_weight, wy + y_weight, wu + weight * u, wv + weight * v
                xx, xy, yy = xx + x_weight * x, xy + x_weight * y, yy + y_weight * y
                xu, yu, xv, yv = xu + x_weight * u, yu + y_weight * u, xv + x_weight * v, yv + y_weight * v
            mx, my, mu, mv = wx / w, wy / w, wu / w, wv / w
            xx, xy, yy = xx - wx * mx + RIDGE_WEIGHT, xy - wx * my, yy - wy * my + RIDGE_WEIGHT
            xu, yu, xv, yv = xu - wx * mu, yu - wy * mu, xv - wx * mv, yv - wy * mv
            (a, b), (c, d) = _solve_symmetric(xx, xy, yy, xu, yu), _solve_symmetric(xx, xy, yy, xv, yv)
            tu, tv = mu - a * mx - b * my, mv - c * mx - d * my
            total = weighted_total = 0.0
            for k in range(1, size):
                n = neighbors[i, k]
                x, y = points[n, 0] - points[i, 0], points[n, 1] - points[i, 1]
                residual = np.sqrt((a * x + b * y + tu - flows[n, 0]) ** 2 + (c * x + d * y + tv - flows[n, 1]) ** 2)
                total, weighted_total, weights[k] = total + residual, weighted_total + weights[k] * residual, residual
            variance = (weighted_total / w) ** 2 + NOISE_VARIANCE
            for k in range(1, size):
                weights[k] = (variance / (variance + weights[k] * weights[k])) ** 2  # Geman-McClure
            models[i, 0, 0], models[i, 0, 1], models[i, 0, 2] = a, b, tu
            models[i, 1, 0], models[i, 1, 1], models[i, 1, 2] = c, d, tv
            spreads[i] = total / (size - 1)
            if total < size:  # all neighbors agree to about a pixel
                break


@kernel
def assess_matches(flows: Any, models: Any, spreads: Any, errors: Any, inliers: Any, radii: Any) -> None:
    """Fill each match's distance from its model, whether that is tolerable, and the search radius near the match."""
    for i in range(len(flows)):
        errors[i] = np.sqrt((models[i, 0, 2] - flows[i, 0]) ** 2 + (models[i, 1, 2] - flows[i, 1]) ** 2)
        inliers[i] = errors[i] < MIN_TOLERANCE + TOLERANCE_PER_SPREAD * min(spreads[i], MAX_SPREAD)
        radii[i] = MIN_RADIUS + max(RADIUS_PER_SPREAD * spreads[i], RADIUS_PER_ERROR * errors[i])


@kernel
def predict_positions(grid: Any, field: Any, limits: Any, positions: Any, radii: Any) -> None:
    """Move [M, 2] `positions` by the model of the nearest match, and set [M] `radii`. A radius of 0 skips a point.

    `field` is the global linear map, and the matches' models and radii. `limits` is the distance from the match at
    which its radius doubles, and the maximum radius.
    """
    layout, starts, order, points = grid
    linear, models, match_radii = field
    for i in range(len(positions)):
        if radii[i] == 0:
            continue
        x, y, best, best_distance = positions[i, 0], positions[i, 1], np.uintp(0), np.float32(np.inf)
        left, right, top, bottom = find_window(layout, starts, x, y, 1)
        for row in range(top, bottom):
            for slot in range(np.uintp(starts[row * layout[3] + left]), np.uintp(starts[row * layout[3] + right])):
                dx, dy = points[slot, 0] - x, points[slot, 1] - y
                distance = dx * dx + dy * dy
                best, best_distance = np.uintp(slot) if distance < best_distance else best, min(distance, best_distance)
        n, dx, dy = order[best], x - points[best, 0], y - points[best, 1]
        radii[i] = min(match_radii[n] * (1 + np.sqrt(best_distance) / limits[0]), limits[1])
        for axis in range(2):
            flow = models[n, axis, 0] * dx + models[n, axis, 1] * dy + models[n, axis, 2]
            positions[i, axis] = x * linear[0, axis] + y * linear[1, axis] + flow
