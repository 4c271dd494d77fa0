"""Finds the candidates in the score map: all live pixels, or the local maxima of LightGlue's `simple_nms`.

Lindenberger et al., "LightGlue: Local Feature Matching at Light Speed", ICCV 2023.
"""

from typing import Any, NamedTuple

import numpy as np

from superpoint_ros.core.kernels.arithmetic import fill
from superpoint_ros.core.kernels.bitmaps import count_bits, pop_lowest_bit
from superpoint_ros.core.kernels.jit import Array, inlined, kernel
from superpoint_ros.core.kernels.scoring import ScoreMap
from superpoint_ros.core.kernels.vectors import (
    LANES_8,
    LANES_64,
    get_at_least_mask,
    load_vector,
    maximum,
    reduce_maximum,
)

SUPPRESSED_BIT = np.int32(-(2**31))  # in the score map: the pixel ranks below all others, and keeps its score
MAX_DIRECT_READS = 16  # per pixel: above this, max pooling is faster than testing each live pixel's window


class Candidates(NamedTuple):
    """Row y's candidates are columns[y, :counts[y]]. The latest round's begin at round_starts[y], left to right."""

    columns: Array
    counts: Array
    round_starts: Array


class PoolingScratch(NamedTuple):
    """The first axis is the task."""

    upper_maxima: Array
    lines: Array  # four rows, each with room for the radius on both sides


@inlined
def begin_round(candidates: Candidates, y: int, is_first_round: bool) -> None:
    candidates.round_starts[y] = candidates.counts[y] = 0 if is_first_round else candidates.counts[y]


@inlined
def append_candidates(candidates: Candidates, y: int, first_x: int, word: Any) -> None:
    count = candidates.counts[y]
    while word:
        bit, word = pop_lowest_bit(word)
        candidates.columns[y, count] = first_x + bit
        count += 1
    candidates.counts[y] = count


@kernel
def find_candidates(_task: int, start: int, stop: int, score_map: ScoreMap, candidates: Candidates) -> None:
    """List every live pixel."""
    for y in range(start, stop):
        begin_round(candidates, y, True)
        for word in range(score_map.live.shape[1]):
            append_candidates(candidates, y, 64 * word, score_map.live[y, word])


@inlined
def compute_window_maximum(score_map: ScoreMap, x: Any, y: int, radius: int) -> Any:
    result = np.int32(0)
    left, right = max(x - radius, 0), min(x + radius + 1, score_map.width)
    top, bottom = np.uint64(max(y - radius, 0)), np.uint64(min(y + radius + 1, score_map.height))
    if right - left < 8:
        for column in range(left, right):
            for row in range(top, bottom):
                result = max(result, score_map.bits[row, np.uint64(column)])
        return result
    maxima = load_vector(score_map.bits[top], left, LANES_8)
    for column in range(left, right, 16):  # the last vectors overlap, so that none passes `right`
        first, second = min(column, right - 8), min(column + 8, right - 8)
        for row in range(top, bottom):
            bits = score_map.bits[row]
            maxima = maximum(maxima, maximum(load_vector(bits, first, LANES_8), load_vector(bits, second, LANES_8)))
    return reduce_maximum(maxima)


@inlined
def find_maxima_directly(start: int, stop: int, score_map: ScoreMap, candidates: Candidates, radius: int) -> None:
    """Compare each live pixel with its four neighbors, and only the survivors with their whole window."""
    # Unsigned indices need no check for counting from the end.
    step, last_x = np.uint64(radius > 0), np.uint64(score_map.width - 1)
    for y in range(start, stop):
        row, columns = score_map.bits[y], candidates.columns[y]
        above, below = (
            score_map.bits[max(y - (radius > 0), 0)],
            score_map.bits[min(y + (radius > 0), score_map.height - 1)],
        )
        count = survivor_count = candidates.counts[y]
        for index in range(score_map.live.shape[1]):
            word = score_map.live[y, index]
            while word:
                bit, word = pop_lowest_bit(word)
                x: Any = np.uint64(64 * index + bit)
                left, right = row[max(x, step) - step], row[min(x + step, last_x)]
                columns[np.uint64(survivor_count)] = x
                survivor_count += row[x] >= max(left, right, above[x], below[x])
        for i in range(count, survivor_count):
            columns[count] = column = np.int64(columns[i])
            count += row[column] >= compute_window_maximum(score_map, column, y, radius)
        candidates.counts[y] = count


@inlined
def compute_maximum(out: Array, a: Array, b: Array) -> None:
    for x in range(len(out)):
        out[x] = max(a[x], b[x])


@inlined
def maximum_inplace(values: Array, others: Array) -> None:
    for x in range(len(values)):
        values[x] = max(values[x], others[x])


@inlined
def pool_line(lines: Array, length: int, window: int) -> int:
    """Return the index of the line whose entry x is max(lines[1, x : x + window]). Each pass triples the span."""
    source, span = 1, 1
    while span < window:
        extension, target = min(2 * span, window - span), 3 if source == 2 else 2
        length -= extension
        out, left = lines[target], lines[source]
        middle, right = left[extension // 2 :], left[extension:]
        for x in range(length):
            out[x] = max(left[x], middle[x], right[x])
        source, span = target, span + extension
    return source


@inlined
def find_maxima_by_pooling(
    start: int, stop: int, score_map: ScoreMap, candidates: Candidates, upper_maxima: Array, lines: Array, radius: int
) -> None:
    """Max pooling of at most 2 × radius + 1 rows, whose windows all contain one pivot row.

    Running maxima upward and downward from it take three steps for each pixel, whatever the radius: van Herk, "A fast
    algorithm for local minimum and maximum filters on rectangular and octagonal kernels", 1992.
    """
    height, width, bits, last = score_map.height, score_map.width, score_map.bits, stop - start - 1
    lower_maxima, column_maxima = lines[0][:width], lines[1][radius:]
    fill(lines[1], 0)
    fill(lower_maxima, 0)
    fill(upper_maxima[last], 0)
    for y in range(max(stop - 1 - radius, 0), min(start + radius + 1, height)):
        maximum_inplace(upper_maxima[last], bits[y])
    for i in range(last - 1, -1, -1):
        compute_maximum(upper_maxima[i], upper_maxima[i + 1], bits[max(start + i - radius, 0)])
    for y in range(start, stop):
        new_row, upper = bits[min(y + radius, height - 1)], upper_maxima[y - start]
        for x in range(width):
            lower_maxima[x] = lower = max(lower_maxima[x], new_row[x])
            column_maxima[x] = max(lower, upper[x])
        pooled = lines[pool_line(lines, width + 2 * radius, 2 * radius + 1)]
        for word in range(score_map.live.shape[1]):
            x = 64 * word
            is_maximum = get_at_least_mask(load_vector(bits[y], x, LANES_64), load_vector(pooled, x, LANES_64))
            append_candidates(candidates, y, x, is_maximum & score_map.live[y, word])


@kernel
def find_maxima(
    task: int,
    start: int,
    stop: int,
    score_map: ScoreMap,
    candidates: Candidates,
    scratch: PoolingScratch,
    radius: int,
    is_first_round: bool,
) -> None:
    """List the live pixels that no pixel within `radius` exceeds, by the faster method for each band of rows."""
    window = 2 * radius + 1
    for top in range(start, stop, window):
        bottom, live_count = min(top + window, stop), np.int64(0)
        for y in range(top, bottom):
            begin_round(candidates, y, is_first_round)
            for word in range(score_map.live.shape[1]):
                live_count += np.int64(count_bits(score_map.live[y, word]))
        if live_count * window**2 <= MAX_DIRECT_READS * (bottom - top) * score_map.width:
            find_maxima_directly(top, bottom, score_map, candidates, radius)
        else:
            upper_maxima, lines = scratch.upper_maxima[task], scratch.lines[task]
            find_maxima_by_pooling(top, bottom, score_map, candidates, upper_maxima, lines, radius)


@kernel
def suppress_around_maxima(
    task: int, start: int, stop: int, score_map: ScoreMap, candidates: Candidates, scratch: PoolingScratch, radius: int
) -> None:
    """Suppress the live pixels within `radius` of the latest round's maxima, in one sweep down the rows."""
    last_suppressed_row = scratch.lines[task, 0][: score_map.width]  # for each column
    fill(last_suppressed_row, -1)
    source = max(start - radius, 0)
    for y in range(start, stop):
        while source < min(y + radius + 1, score_map.height):
            covered = 0
            for i in range(candidates.round_starts[source], candidates.counts[source]):
                x: Any = np.int64(candidates.columns[source, i])
                fill(last_suppressed_row[max(x - radius, covered) : x + radius + 1], source + radius)
                covered = x + radius + 1
            source += 1
        row = score_map.bits[y]
        for index in range(score_map.live.shape[1]):
            word = score_map.live[y, index]
            word &= get_at_least_mask(load_vector(last_suppressed_row, 64 * index, LANES_64), y)
            score_map.live[y, index] ^= word
            while word:
                bit, word = pop_lowest_bit(word)
                row[64 * index + bit] |= SUPPRESSED_BIT
