"""Samples, normalizes and writes the keypoints' descriptors."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from superpoint_ros.core.kernels.arithmetic import fill, float_to_bits
from superpoint_ros.core.kernels.jit import Array, by_type, inlined, kernel
from superpoint_ros.core.kernels.reading import Reader, prefetch_cell, read_cell
from superpoint_ros.core.kernels.vectors import (
    LANES_16,
    convert_vector,
    load_vector,
    prefetch,
    reduce_sum,
    store_vector,
)

MIN_NORM = 1e-12
INT8_SCALE = np.float32(127)
PREFETCHED_CHANNELS = 128  # of an output row; the CPU detects a longer sequential write by itself
BATCH_SIZE = 16  # each step runs on this many keypoints before the next, so that the CPU overlaps their latencies


class Sampling(NamedTuple):
    column_count: int
    row_count: int
    x_origin: float
    x_slope: float
    y_origin: float
    y_slope: float
    is_q4: bool  # positions are rounded to sixteenths of a cell
    is_integer: bool  # corners are centered codes, and their interpolation is rounded


class SamplingScratch(NamedTuple):
    """The first axis is the task. Vectors end in zeros up to a multiple of 16."""

    corners: Array  # two rows of cells: keypoints come top to bottom, so each corner is read once
    corner_scales: Array  # the reciprocal norm of each
    corner_cells: Array  # the cell that each one holds
    pending_slots: Array  # the entries of `corners` that the batch must read
    batch_slots: Array  # each keypoint's four entries of `corners`
    batch_weights: Array
    batch: Array  # the interpolated descriptors
    batch_scales: Array
    has_failed: Array


@inlined
def compute_reciprocal_norm(vector: Array) -> Any:
    """Sum in 16 double-precision lanes, which cannot overflow. Returns NaN for non-finite data."""
    values = convert_vector(load_vector(vector, 0, LANES_16), np.float64)
    squares = values * values
    for block in range(1, len(vector) >> 4):
        values = convert_vector(load_vector(vector, 16 * block, LANES_16), np.float64)
        squares = squares + values * values
    total = reduce_sum(squares)
    return np.float32(1 / max(math.sqrt(total), MIN_NORM) if total < math.inf else math.nan)


@inlined
def find_neighbors(position: float, cell_count: int, is_q4: bool) -> tuple[int, int, Any]:
    """Return the two cells around a grid position, and the weight of the second."""
    position = min(max(position, 0.0), cell_count - 1.0)
    if is_q4:
        position = int(position * 16 + 0.5) / 16
    first = int(position)
    return first, min(first + 1, cell_count - 1), np.float32(position - first)


@inlined
def plan_batch(task: int, sampling: Sampling, scratch: SamplingScratch, keypoints: Array, order: Array) -> Any:
    """Take keypoints from `order` while they lie between the same two cell rows, and find their corners and weights.

    Returns the number of keypoints, and of the corners that are yet to be read.
    """
    cells, pending_slots = scratch.corner_cells[task], scratch.pending_slots[task]
    slots, weights = scratch.batch_slots[task], scratch.batch_weights[task]
    pending_count, first_top, one = 0, -1, np.float32(1)
    for i in range(min(len(order), BATCH_SIZE)):
        index = np.uint32(order[i])
        x = (keypoints[index, 0] - sampling.x_origin) * sampling.x_slope
        y = (keypoints[index, 1] - sampling.y_origin) * sampling.y_slope
        left, right, right_weight = find_neighbors(x, sampling.column_count, sampling.is_q4)
        top, bottom, bottom_weight = find_neighbors(y, sampling.row_count, sampling.is_q4)
        if i > 0 and top != first_top:
            return i, pending_count
        first_top = top
        for corner in range(4):
            row, row_weight = (bottom, bottom_weight) if corner & 2 else (top, one - bottom_weight)
            column, column_weight = (right, right_weight) if corner & 1 else (left, one - right_weight)
            slot, cell = np.uint64((row & 1) * sampling.column_count + column), row * sampling.column_count + column
            slots[i, corner], weights[i, corner] = slot, column_weight * row_weight
            pending_slots[np.uint64(pending_count)] = slot
            pending_count += cells[slot] != cell
            cells[slot] = cell
    return min(len(order), BATCH_SIZE), pending_count


@inlined
def interpolate_corners(corners: Array, scales: Array, slots: Array, weights: Array, out: Array) -> None:
    """Interpolate bilinearly between four corners, each multiplied by its scale."""
    a, b, c, d = corners[slots[0]], corners[slots[1]], corners[slots[2]], corners[slots[3]]
    scale_a, scale_b, scale_c, scale_d = scales[slots[0]], scales[slots[1]], scales[slots[2]], scales[slots[3]]
    weight_a, weight_b, weight_c, weight_d = weights[0], weights[1], weights[2], weights[3]
    for block in range(len(out) >> 4):
        i = 16 * block
        total = (
            load_vector(a, i, LANES_16) * scale_a * weight_a
            + load_vector(b, i, LANES_16) * scale_b * weight_b
            + load_vector(c, i, LANES_16) * scale_c * weight_c
            + load_vector(d, i, LANES_16) * scale_d * weight_d
        )
        store_vector(out, i, total)


@inlined
def round_half_away(values: Array) -> None:
    for i in range(len(values)):
        values[i] = np.trunc(values[i] + np.copysign(np.float32(0.5), values[i])) + np.float32(0)


def _encode_bfloat16(value: Any, out: Array) -> Any:
    bits = float_to_bits(value)
    return np.uint16((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


@by_type
def encode_value(value: Any, out: Any) -> Callable[..., Any]:
    if out.dtype == types.int8:
        return lambda value, out: np.int8(np.int32(min(max(np.rint(value * INT8_SCALE), -INT8_SCALE), INT8_SCALE)))
    return _encode_bfloat16 if out.dtype == types.uint16 else lambda value, out: value


@kernel
def sample_descriptors(
    task: int,
    start: int,
    stop: int,
    data: Array,
    reader: Reader,
    sampling: Sampling,
    scratch: SamplingScratch,
    keypoints: Array,
    order: Array,
    out: Array,
) -> None:
    """Write the unit descriptors of the keypoints in order[start:stop]. Non-finite data sets `scratch.has_failed`."""
    corners, corner_scales, cells = scratch.corners[task], scratch.corner_scales[task], scratch.corner_cells[task]
    slots, weights = scratch.batch_slots[task], scratch.batch_weights[task]
    batch, scales, pending_slots = scratch.batch[task], scratch.batch_scales[task], scratch.pending_slots[task]
    fill(cells, -1)
    while start < stop:
        count, pending_count = plan_batch(task, sampling, scratch, keypoints, order[start:stop])
        for i in range(pending_count):
            prefetch_cell(data, reader, cells[pending_slots[i]])
        for i in range(count):
            for channel in range(0, min(out.shape[1], PREFETCHED_CHANNELS), 16):
                prefetch(out[np.uint32(order[start + i])], channel)
        for i in range(pending_count):
            read_cell(data, reader, cells[pending_slots[i]], corners[pending_slots[i]])
        for i in range(pending_count):
            slot = pending_slots[i]
            corner_scales[slot] = np.float32(1) if sampling.is_integer else compute_reciprocal_norm(corners[slot])
        for i in range(count):
            interpolate_corners(corners, corner_scales, slots[i], weights[i], batch[i])
            if sampling.is_integer:  # 8-bit codes times weights in 256ths are exact in FP32
                round_half_away(batch[i])
        for i in range(count):
            scales[i] = compute_reciprocal_norm(batch[i])
        for i in range(count):
            descriptor, scale, result = batch[i], scales[i], out[np.uint32(order[start + i])]
            if np.isnan(scale):
                scratch.has_failed[task] = True
                return
            for channel in range(len(result)):
                result[channel] = encode_value(descriptor[channel] * scale, result)
        start += count
