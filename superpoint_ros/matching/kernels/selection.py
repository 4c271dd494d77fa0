"""Kernels that select long, evenly spread tracks. `records` are of TRACK_RECORD."""

from typing import Any

import numpy as np

from superpoint_ros.core.kernels.jit import inlined, kernel

STABILITY_RATE = 0.2  # the weight of the latest match in the moving average
GAP_FACTOR = 0.5  # what remains of a track's stability after a gap
DRIFT_FACTOR = 0.25  # and after it drifted
EXIT_HORIZON = 20.0  # frames: a track that will leave the image sooner gets less weight


@kernel
def update_stabilities(records: Any, matched: Any, errors: Any, has_drifted: Any) -> float:
    """Update the `matched` rows with their `errors` in pixels, and return the highest stability."""
    highest = 0.0
    for k in range(len(matched)):
        record = records[matched[k]]
        if record.gap == 1:
            record.stability += STABILITY_RATE * (1 / (1 + errors[k] * errors[k]) - record.stability)
        record.stability *= GAP_FACTOR if record.gap > 1 else DRIFT_FACTOR if has_drifted[matched[k]] else 1.0
        highest = max(highest, record.stability)
    return highest


@kernel
def weigh_tracks(records: Any, rows: Any, size: Any, threshold: float, x: Any, y: Any, weights: Any) -> int:
    """Fill the positions of `rows`, and weights that grow with how long each is expected to last.

    A track lasts if it is stable, strongly detected and far from leaving an image of `size`. Returns the number of rows
    with a stability of at least `threshold`.
    """
    count = 0
    for k in range(len(rows)):
        record, exit_time = records[rows[k]], EXIT_HORIZON
        for axis in range(2):
            flow = record.pixel[axis] - record.previous_pixel[axis]
            distance = size[axis] - record.pixel[axis] if flow > 0 else record.pixel[axis]
            exit_time = min(exit_time, max(distance, 0.0) / (abs(flow) + 0.5))
        strength = 1.05 - rows[k] / len(records)
        weights[k] = (
            (record.stability + 0.05) ** 2 * strength * np.sqrt(strength) * ((exit_time + 0.1) / (exit_time + 5)) ** 4
        )
        x[k], y[k], count = record.pixel[0], record.pixel[1], count + (record.stability >= threshold)
    return count


@inlined
def _select_point(index: int, x: Any, y: Any, squared_distances: Any, is_selected: Any) -> None:
    is_selected[index], selected_x, selected_y = True, x[index], y[index]
    for i in range(len(x)):
        dx, dy = x[i] - selected_x, y[i] - selected_y
        squared_distance, previous = dx * dx + dy * dy, squared_distances[i]
        squared_distances[i] = squared_distance if squared_distance < previous else previous


@kernel
def select_farthest_points(
    x: Any, y: Any, weights: Any, retained: Any, limits: Any, squared_distances: Any, is_selected: Any
) -> None:
    """Weighted farthest-point sampling.

    Args:
        x, y: [N] positions.
        weights: [N] positive factors of a point's squared distance to the selection.
        retained: Indices that are selected first, in this order, unless they are too close to one another.
        limits: The number of points, at most N, and the squared distance below which a retained point is dropped.
        squared_distances: [N] scratch, initially the squared distance beyond which distance adds no preference.
        is_selected: [N] output, initially false.
    """
    count, min_squared_distance = limits
    for index in retained:
        if count > 0 and squared_distances[index] >= min_squared_distance:
            _select_point(index, x, y, squared_distances, is_selected)
            count -= 1
    for _ in range(count):
        best, best_value = 0, np.float32(-1)
        for i in range(len(x)):
            value = weights[i] * squared_distances[i]
            if value > best_value and not is_selected[i]:
                best, best_value = i, value
        _select_point(best, x, y, squared_distances, is_selected)
