"""Logits to a score for each pixel, by each profile's own arithmetic.

Only the cells that can hold a keypoint are scored. In every profile, sigmoid(best logit - dustbin) is an upper bound on
a cell's scores, and it needs no softmax. The other cells are zero in the score map.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from superpoint_ros.core.kernels.arithmetic import bits_to_float, exp, fill, float_to_bits
from superpoint_ros.core.kernels.bitmaps import ALL_BITS, clear_bits, pop_lowest_bit, set_bit
from superpoint_ros.core.kernels.jit import Array, by_type, inlined, kernel
from superpoint_ros.core.kernels.reading import Reader, read_logits
from superpoint_ros.core.kernels.vectors import (
    LANES_8,
    LANES_64,
    convert_vector,
    get_at_least_mask,
    load_vector,
    maximum,
    reduce_maximum,
    store_vector,
)

EMPTY, REQUESTED, SCORED = 0, 1, 2  # the states of a cell in the score map
MAGIC_LEAP_EPSILON = 1e-5
# A bound is raised by these, which exceed the rounding errors of any score, subnormal ones included.
BOUND_FACTOR, BOUND_OFFSET = 1.001, 1e-37
HISTOGRAM_SHIFT = 20  # of an FP32's bits, which leaves eight bins in each octave
HISTOGRAM_BINS = 2 ** (31 - HISTOGRAM_SHIFT)
MAX_ODDS = 1e6


class ScoreMap(NamedTuple):
    """The score map, for `height` × `width` pixels in cells of 8×8."""

    height: int
    width: int
    # The scores' bits as int32, which sort like the scores. Rows are padded to a multiple of 64.
    bits: Array
    live: Array  # a bitmap of the pixels that pass the threshold and are not suppressed
    live_bytes: Array  # the same memory, with a byte for each cell
    cell_bounds: Array
    cell_states: Array


class ScoringScratch(NamedTuple):
    """The first axis is the task. `columns` to `sums` hold one row's requested cells, padded to a multiple of 4."""

    logits: Array
    columns: Array
    exponents: Array  # negated
    powers: Array
    sums: Array
    cell_scores: Array


def _compute_float_sigmoid(difference: Any, table: None) -> Any:
    power = np.float32(exp(-np.float64(abs(difference))))
    return (np.float32(1) if difference >= 0 else power) / (np.float32(1) + power)


@by_type
def compute_sigmoid(difference: Any, table: Any) -> Callable[..., Any]:
    if isinstance(table, types.Array):
        return lambda difference, table: table[np.uint32(np.int32(difference) + 255)]
    return _compute_float_sigmoid


@kernel
def compute_cell_bounds(
    task: int, start: int, stop: int, data: Array, reader: Reader, table: Any, scratch: Array, bounds: Array
) -> None:
    """Write sigmoid(best logit - dustbin) for the cell rows from `start` to `stop`. `scratch` is for the logits."""
    logits, column_count = scratch[task], bounds.shape[1]
    for row in range(start, stop):
        row_bounds = bounds[row]
        for column in range(column_count):
            values, dustbin = read_logits(data, reader, row * column_count + column, logits)
            row_bounds[column] = np.float32(reduce_maximum(values)) - np.float32(dustbin)
        for column in range(column_count):
            row_bounds[column] = compute_sigmoid(row_bounds[column], table)


@inlined
def find_cutoff(score_map: ScoreMap, mask: Array, max_cells: int, histogram: Array) -> Any:
    """Return a score that the bounds of about `max_cells` unmasked cells exceed, or 0 if there are too few."""
    fill(histogram, 0)
    for row in range(len(score_map.cell_bounds)):
        bounds, y = score_map.cell_bounds[row], min(8 * row + 4, score_map.height - 1)
        for column in range(len(bounds)):
            if mask.size == 0 or mask[y, min(8 * column + 4, score_map.width - 1)]:
                odds = bounds[column] / (np.float32(1 + 1 / MAX_ODDS) - bounds[column])
                histogram[(float_to_bits(odds) >> HISTOGRAM_SHIFT) & (HISTOGRAM_BINS - 1)] += 1
    cell_count = 0
    for index in range(float_to_bits(np.float32(MAX_ODDS)) + (1 << 23) >> HISTOGRAM_SHIFT, 0, -1):
        cell_count += histogram[index]
        if cell_count >= max_cells:
            odds = bits_to_float(np.int32(index << HISTOGRAM_SHIFT))
            return np.float32(odds / (1 + odds))
    return np.float32(0)


@kernel
def request_top_cells(score_map: ScoreMap, mask: Array, min_score: Any, max_cells: int, scratch: Array) -> Any:
    """Raise `min_score` until about `max_cells` cells can reach it, request those, and clear the rest of the map.

    Returns the raised `min_score`. `scratch` has HISTOGRAM_BINS entries, which is also the limit on a row's cells.
    """
    min_score = max(min_score, find_cutoff(score_map, mask, max_cells, scratch))
    min_bound = np.float32((min_score - BOUND_OFFSET) / BOUND_FACTOR)
    for row in range(len(score_map.cell_states)):
        states, bounds, stale_count = score_map.cell_states[row], score_map.cell_bounds[row], 0
        for column in range(len(states)):
            is_needed = not bounds[column] < min_bound  # true for NaN
            scratch[stale_count] = column
            stale_count += (states[column] != EMPTY) & (not is_needed)
            states[column] = REQUESTED * is_needed
        for y in range(8 * row, 8 * row + 8):
            bits = score_map.bits[y]
            for i in range(stale_count):
                store_vector(bits, 8 * scratch[i], load_vector(bits, 8 * scratch[i], LANES_8) * 0)
            fill(score_map.live[y], 0)
    return min_score


@kernel
def request_neighbor_cells(score_map: ScoreMap, keypoints: Array, rescore: bool) -> None:
    """Request each cell in a keypoint's 3×3 neighborhood that is not scored; with `rescore`, the scored ones too."""
    for i in range(len(keypoints)):
        x, y = int(keypoints[i, 0]), int(keypoints[i, 1])
        for row in (max(y - 1, 0) >> 3, min(y + 1, score_map.height - 1) >> 3):
            for column in (max(x - 1, 0) >> 3, min(x + 1, score_map.width - 1) >> 3):
                state = score_map.cell_states[row, column]
                score_map.cell_states[row, column] = REQUESTED if rescore or state != SCORED else state


@inlined
def take_requested_cells(states: Array, columns: Array) -> int:
    """List the requested cells of one row in `columns`, mark them as scored, and return their number."""
    count = 0
    for column in range(len(states)):
        is_requested = states[column] == REQUESTED
        columns[count] = column
        count += is_requested
        states[column] += is_requested * (SCORED - REQUESTED)
    return count


@inlined
def clear_padding(score_map: ScoreMap, row: int) -> None:
    """Remove from the bitmap the pixels of a cell row that lie beyond the image's width."""
    last = 64 * score_map.live.shape[1] - 1
    if score_map.width <= last:
        for y in range(8 * row, 8 * row + 8):
            clear_bits(score_map.live[y], score_map.width, last)


@by_type
def get_stabilizer(values: Any, dustbin: Any, powers: Any) -> Callable[..., Any]:
    """MagicLeapDemoV1's formula is deliberately not stabilized."""
    if powers.dtype == types.float64:
        return lambda values, dustbin, powers: np.float32(0)
    return lambda values, dustbin, powers: max(reduce_maximum(values), dustbin)


@by_type
def get_denominator(total: Any) -> Callable[..., Any]:
    return (lambda total: total + MAGIC_LEAP_EPSILON) if total == types.float64 else (lambda total: total)


@inlined
def fetch_power(exponents: Array, table: Any, powers: Array, index: Any) -> Any:
    """Return powers[index]. For 8-bit logits, look it up first."""
    if table is not None:
        powers[index] = table[exponents[index]]
    return powers[index]


@inlined
def sum_channels(exponents: Array, table: Any, powers: Array, sums: Array, cell_count: int) -> None:
    """The contract fixes the order of each cell's sum, so four cells are interleaved to hide the latency."""
    for first in range(0, cell_count, 4):
        group_exponents, group_powers = exponents[65 * first :], powers[65 * first :]
        a = b = c = d = powers.dtype.type(0)
        for i in range(65):
            a += fetch_power(group_exponents, table, group_powers, i)
            b += fetch_power(group_exponents, table, group_powers, 65 + i)
            c += fetch_power(group_exponents, table, group_powers, 130 + i)
            d += fetch_power(group_exponents, table, group_powers, 195 + i)
        sums[first], sums[first + 1], sums[first + 2], sums[first + 3] = a, b, c, d


@inlined
def write_cell(score_map: ScoreMap, row: int, column: int, scores: Any, min_score: Any, scratch: Array) -> None:
    """Write a vector of 64 scores to the map. NaN becomes 0, and is not live."""
    live_mask = get_at_least_mask(scores, min_score)
    store_vector(scratch, 0, maximum(scores, 0))
    for i in range(8):
        y = np.uint64(8 * row + i)
        store_vector(score_map.bits[y], 8 * column, load_vector(scratch, 8 * i, LANES_8))
        score_map.live_bytes[y, np.uint64(column)] = live_mask >> np.uint64(8 * i)


@kernel
def score_softmax(
    task: int,
    start: int,
    stop: int,
    data: Array,
    reader: Reader,
    table: Any,
    min_score: Any,
    scratch: ScoringScratch,
    score_map: ScoreMap,
) -> None:
    """Score the requested cells as LightGlueV1 if `scratch.powers` is FP32, and as MagicLeapDemoV1 if it is FP64."""
    logits, columns, exponents = scratch.logits[task], scratch.columns[task], scratch.exponents[task]
    powers, sums, column_count = scratch.powers[task], scratch.sums[task], score_map.cell_states.shape[1]
    for row in range(start, stop):
        cell_count = take_requested_cells(score_map.cell_states[row], columns)
        for i in range(cell_count):
            values, dustbin = read_logits(data, reader, row * column_count + columns[i], logits)
            stabilizer = get_stabilizer(values, dustbin, powers)
            store_vector(exponents, 65 * i, stabilizer - values)
            exponents[65 * i + 64] = stabilizer - dustbin
        if table is None:
            for i in range(65 * cell_count):
                powers[i] = exp(-np.float64(exponents[i]))
        sum_channels(exponents, table, powers, sums, cell_count)
        for i in range(cell_count):
            scores = convert_vector(load_vector(powers, 65 * i, LANES_64) / get_denominator(sums[i]), np.float32)
            write_cell(score_map, row, columns[i], scores, min_score, scratch.cell_scores[task])
        clear_padding(score_map, row)


@kernel
def score_best_against_dustbin(
    task: int,
    start: int,
    stop: int,
    data: Array,
    reader: Reader,
    _table: Any,
    min_score: Any,
    scratch: ScoringScratch,
    score_map: ScoreMap,
) -> None:
    """Score the requested cells as A65V1: the cell's bound is the score of its first maximum."""
    logits, columns, column_count = scratch.logits[task], scratch.columns[task], score_map.cell_states.shape[1]
    for row in range(start, stop):
        for column in columns[: take_requested_cells(score_map.cell_states[row], columns)]:
            values = read_logits(data, reader, row * column_count + column, logits)[0]
            score = score_map.cell_bounds[row, column]
            has_nan = get_at_least_mask(values, values) != ALL_BITS
            if score >= min_score and not has_nan:
                best = pop_lowest_bit(get_at_least_mask(values, reduce_maximum(values)))[0]
                x, y = 8 * column + (best & 7), 8 * row + (best >> 3)
                score_map.bits[y, x] = float_to_bits(score)
                set_bit(score_map.live[y], x)
        clear_padding(score_map, row)
