"""Kernels on a uniform grid of 2-D points.

A grid is `(layout, starts, order, points)`. `layout` is (left, top, cells per pixel, columns, rows). The points of
row-major cell c are `points[starts[c]:starts[c + 1]]`, and `order` holds their original indices.
"""

from typing import Any

import numpy as np

from superpoint_ros.core.kernels.jit import inlined, kernel

VECTOR_SIZE = 32  # candidates that a loop of constant length compares; most windows hold fewer
MAX_CANDIDATES = 128
MAX_KEY = 2**31 - 1
MAX_SQUARED_DISTANCE = 2.0**23  # times MAX_CANDIDATES, it fits int32


@inlined
def locate_cell(layout: Any, x: Any, y: Any) -> tuple[int, int]:
    """Return the column and row of the cell nearest to (x, y)."""
    left, top, scale, columns, rows = layout
    return int(max(0.0, min((x - left) * scale, columns - 1))), int(max(0.0, min((y - top) * scale, rows - 1)))


@kernel
def compute_bounds(points: Any) -> tuple[float, float, float, float]:
    """Return the left, top, right and bottom of [N, 2] `points`, N > 0."""
    left, top = right, bottom = points[0, 0], points[0, 1]
    for i in range(len(points)):
        x, y = points[i, 0], points[i, 1]
        left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
    return left, top, right, bottom


@kernel
def sort_into_cells(points: Any, grid: Any, ranks: Any) -> None:
    """Fill `grid`, whose `starts` are zero, by a counting sort. `ranks` receives each point's index in its cell."""
    layout, starts, order, sorted_points = grid
    for i in range(len(points)):
        column, row = locate_cell(layout, points[i, 0], points[i, 1])
        cell = row * layout[3] + column
        ranks[i] = starts[cell + 1]
        starts[cell + 1] += 1
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    for i in range(len(points)):
        column, row = locate_cell(layout, points[i, 0], points[i, 1])
        slot = starts[row * layout[3] + column] + ranks[i]
        order[slot], sorted_points[slot, 0], sorted_points[slot, 1] = i, points[i, 0], points[i, 1]


@inlined
def find_window(layout: Any, starts: Any, x: Any, y: Any, count: int) -> tuple[int, int, int, int]:
    """Return the column and row ranges of the smallest square of cells around (x, y) that holds `count` points."""
    column, row = locate_cell(layout, x, y)
    radius = found = left = right = top = bottom = 0
    while found < count:
        radius, found = radius + 1 + radius // 4, 0
        left, right = max(column - radius, 0), min(column + radius + 1, layout[3])
        top, bottom = max(row - radius, 0), min(row + radius + 1, layout[4])
        for r in range(top, bottom):
            found += starts[r * layout[3] + right] - starts[r * layout[3] + left]
    return left, right, top, bottom


@kernel
def find_neighbors(grid: Any, neighbors: Any, keys: Any, indices: Any) -> None:
    """Fill [N, K + 1] `neighbors` with the K nearest grid points to each, nearest first. The last column is scratch.

    The candidates are ranked by counting, which vectorizes and has no unpredictable branch. `keys` (int32) and
    `indices` are [MAX_CANDIDATES] scratch.
    """
    layout, starts, order, points = grid
    count = neighbors.shape[1] - 1
    for query in range(len(points)):
        x, y, size = points[query, 0], points[query, 1], np.uintp(0)
        left, right, top, bottom = find_window(layout, starts, x, y, count)
        for k in range(VECTOR_SIZE):
            keys[k] = MAX_KEY
        for row in range(top, bottom):
            for slot in range(np.uintp(starts[row * layout[3] + left]), np.uintp(starts[row * layout[3] + right])):
                dx, dy = points[slot, 0] - x, points[slot, 1] - y
                distance = np.int32(min(dx * dx + dy * dy, np.float32(MAX_SQUARED_DISTANCE)))
                keys[size], indices[size] = distance * MAX_CANDIDATES + np.intp(size), order[slot]
                size = min(size + np.uintp(1), np.uintp(MAX_CANDIDATES - 1))
        nearest = neighbors[order[query]]
        for k in range(size):
            key, rank = keys[k], np.int32(0)
            for other in range(VECTOR_SIZE):
                rank = np.int32(rank + np.int32(keys[other] < key))
            for other in range(VECTOR_SIZE, np.intp(size)):
                rank = np.int32(rank + np.int32(keys[other] < key))
            nearest[np.uintp(min(rank, count))] = indices[k]
