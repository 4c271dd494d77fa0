"""Kernels on descriptors and their similarities."""

from typing import Any

import numba
import numpy as np

from superpoint_ros.core.kernels.jit import INLINED, kernel

EPSILON = 1e-5  # of a descriptor distance; keeps rounding errors from separating duplicates in a ratio test


@numba.njit(fastmath={"reassoc", "contract"}, **INLINED)  # type: ignore[untyped-decorator]
def compute_dot_product(a: Any, i: int, b: Any, j: int) -> Any:
    """Of row `i` of `a` and row `j` of `b`. Reassociation lets the sum vectorize."""
    total = np.float32(0)
    for k in range(a.shape[1]):
        total += a[i, k] * b[j, k]
    return total


@kernel
def scale_to_unit_length(rows: Any, unit_rows: Any) -> float:
    """Fill `unit_rows`, and return the sum of the squared lengths, which is finite only if all values are."""
    total = 0.0
    for i in range(len(rows)):
        squared_length = compute_dot_product(rows, i, rows, i)
        total, scale = total + squared_length, np.float32(1) / np.sqrt(squared_length + np.float32(1e-24))
        for k in range(rows.shape[1]):
            unit_rows[i, k] = rows[i, k] * scale
    return total


@kernel
def compute_squared_mean(rows: Any, sums: Any) -> float:
    """Return the squared length of the mean of up to about 256 of [N, D] `rows`. `sums` is [D] zeros."""
    count, total = 0, 0.0
    for i in range(0, len(rows), len(rows) // 256 + 1):
        count += 1
        for k in range(len(sums)):
            sums[k] += rows[i, k]
    for k in range(len(sums)):
        total += sums[k] * sums[k]
    return total / max(count, 1) ** 2


@kernel
def select_mutual_matches(
    nearest_a: Any, nearest_b: Any, best: Any, second: Any, ratio: float, twin_distance: float, selected: Any
) -> int:
    """Write the indices into b of the mutual, distinct matches to `selected`, and return their number."""
    count = 0
    for j in range(len(best)):
        # Between unit vectors, the squared distance is 2 - 2 cosine.
        distance, second_distance = max(1 - best[j], 0.0), min(max(1 - second[j], 0.0), 2.0)
        is_distinct = ratio == 1 or distance + EPSILON < ratio * ratio * second_distance
        if is_distinct and second_distance >= twin_distance and nearest_b[nearest_a[j]] == j:
            selected[count], count = j, count + 1
    return count


@kernel
def update_two_best(block: Any, first_row: int, best: Any, second: Any, best_rows: Any) -> None:
    """Update each column's two highest values, and the row of the highest, with the rows from `first_row` on."""
    for i in range(len(block)):
        row, index = block[i], np.int32(first_row + i)
        for j in range(len(best)):
            value, top, runner_up, top_row = row[j], best[j], second[j], best_rows[j]
            lower = top if value > top else value
            second[j] = lower if lower > runner_up else runner_up
            best[j] = value if value > top else top
            best_rows[j] = index if value > top else top_row
