"""The kernel of guided matching."""

from typing import Any

import numpy as np

from superpoint_ros.core.kernels.jit import inlined, kernel
from superpoint_ros.matching.kernels.similarity import EPSILON, compute_dot_product
from superpoint_ros.matching.kernels.spatial import locate_cell

f32 = np.float32

REFERENCE_RADIUS = 5.0  # pixels; a larger window holds more false candidates, so its match must be more similar
TWIN_RADIUS = 15.0  # in a smaller window, the prediction is trusted to separate less distinct candidates
UNMATCHED, TAKEN = -1, -2


@inlined
def _collect_candidates(grid: Any, rays: Any, x: Any, y: Any, radius: Any, line: Any, slots: Any) -> np.intp:
    """Write the grid slots within `radius` of (x, y) and near `line` to `slots`, and return their number."""
    layout, starts, _, points = grid
    left, top = locate_cell(layout, x - radius, y - radius)
    right, bottom = locate_cell(layout, x + radius, y + radius)
    count = np.uintp(0)  # unsigned indices need no test for wraparound
    for row in range(top, bottom + 1):
        for slot in range(np.uintp(starts[row * layout[3] + left]), np.uintp(starts[row * layout[3] + right + 1])):
            dx, dy = points[slot, 0] - x, points[slot, 1] - y
            line_error = line[0] * rays[slot, 0] + line[1] * rays[slot, 1] + line[2] * rays[slot, 2]
            slots[count] = slot
            count += np.uintp((dx * dx + dy * dy < radius * radius) & (abs(line_error) < f32(1)))
    return np.intp(count)


@kernel
def search_windows(source: Any, target: Any, grid: Any, limits: Any, matches: Any, count: int, scratch: Any) -> int:
    """Append the mutually best, distinct matches within windows to the first `count` matches; return the new count.

    Args:
        source: [N, D] descriptors, [N, 2] window centers, [N] radii (0 skips a keypoint), and [N, 3] epipolar lines,
            scaled so that their product with an inlier's ray is below 1.
        target: [M, D] descriptors, and [M, 3] rays in the order of `grid`.
        grid: The target keypoints.
        limits: In descriptor distance (1 - cosine): a typical match, how much a match in a small window may exceed it,
            the cost of lying at a window's edge, and the distance of twins. Then the ratio.
        matches: [M] sources, [M] targets and [M] cosines.
        scratch: [N] and [2, M + 1] indices, and [N] and [M] float32 values.
    """
    descriptors, centers, radii, lines = source
    target_descriptors, rays = target
    order, points = grid[2], grid[3]
    typical_distance, excess, edge_cost, twin_distance, ratio = limits
    best_targets, best_sources, slots, cosines, costs = scratch[0], scratch[1][0], scratch[1][1], scratch[2], scratch[3]
    best_targets[:], best_sources[:], costs[:] = UNMATCHED, UNMATCHED, np.inf
    for k in range(count):
        best_targets[matches[0][k]], costs[matches[1][k]] = TAKEN, -np.inf
    for i in range(len(centers)):
        x, y, radius, line = centers[i, 0], centers[i, 1], radii[i], (lines[i, 0], lines[i, 1], lines[i, 2])
        if best_targets[i] == TAKEN or not radius > 0:
            continue
        best, best_distance = UNMATCHED, f32(0)
        best_cost = second_cost = min_distance = second_distance = f32(np.inf)
        for k in range(_collect_candidates(grid, rays, x, y, radius, line, slots)):
            slot = slots[k]
            j, dx, dy = order[slot], points[slot, 0] - x, points[slot, 1] - y
            distance = max(f32(1) - compute_dot_product(descriptors, i, target_descriptors, j), f32(0))
            cost = distance + f32(edge_cost) * (dx * dx + dy * dy) / (radius * radius)
            second_cost = min(second_cost, max(cost, best_cost))
            second_distance, min_distance = (
                min(second_distance, max(distance, min_distance)),
                min(min_distance, distance),
            )
            if cost < best_cost:
                best, best_distance, best_cost = j, distance, cost
            if cost < costs[j]:
                best_sources[j], costs[j] = i, cost
        is_distinct = best_cost + EPSILON < ratio * ratio * second_cost
        is_distinct &= second_distance >= min(twin_distance, best_distance + twin_distance * radius / TWIN_RADIUS)
        if is_distinct and best_distance < typical_distance + excess * np.sqrt(min(REFERENCE_RADIUS / radius, 1.0)):
            best_targets[i], cosines[i] = best, 1 - best_distance
    for i in range(len(centers)):
        if best_targets[i] >= 0 and best_sources[best_targets[i]] == i:
            matches[0][count], matches[1][count], matches[2][count] = i, best_targets[i], cosines[i]
            count += 1
    return count
