"""Kernels on the columns of track tables."""

from typing import Any

from superpoint_ros.core.kernels.jit import kernel


@kernel
def continue_tracks(earlier: Any, current: Any, sources: Any, targets: Any, frame_index: int, next_id: int) -> None:
    """Copy the state of the matched tracks to the `current` records, and number the others from `next_id`."""
    for k in range(len(sources)):
        old, new = earlier[sources[k]], current[targets[k]]
        new.id, new.age, new.gap = old.id, old.age + 1, frame_index - old.frame_index
        new.stability, new.is_published, new.was_selected = old.stability, old.is_published, old.is_selected
        new.previous_pixel[0], new.previous_pixel[1] = old.pixel[0], old.pixel[1]
        new.previous_stamp, new.run_length = old.stamp, old.run_length + 1 if new.gap == 1 else 0
        for step in range(1, len(new.history)):
            new.history[step, 0], new.history[step, 1] = old.history[step - 1, 0], old.history[step - 1, 1]
    for i in range(len(current)):
        if current[i].gap == 0:
            current[i].id, next_id = next_id, next_id + 1


@kernel
def start_records(points: Any, pixels: Any, stamp: float, frame_index: int, records: Any) -> None:
    """Write one observation to each of `records`, which are zero."""
    for i in range(len(records)):
        record = records[i]
        record.stamp, record.frame_index = stamp, frame_index
        for axis in range(2):
            record.history[0, axis], record.pixel[axis] = points[i, axis], pixels[i, axis]
