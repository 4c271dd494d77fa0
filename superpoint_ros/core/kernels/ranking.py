"""Exact hierarchical top-k: sort each chunk of rows, then merge the chunks until k keypoints are selected.

A key packs a candidate's inverted score bits, y and x. Keys are distinct and ascend in the contract's order,
so ties cannot make the result depend on the chunks.
"""

from typing import Any, NamedTuple

import numpy as np

from superpoint_ros.core.kernels.arithmetic import bits_to_float, fill
from superpoint_ros.core.kernels.bitmaps import clear_bits, get_bit, set_bit
from superpoint_ros.core.kernels.jit import Array, inlined, kernel
from superpoint_ros.core.kernels.scoring import ScoreMap
from superpoint_ros.core.kernels.suppression import Candidates

SCORE_BITS = 0x7FFFFFFF


class Ranking(NamedTuple):
    chunk_rows: Array  # the chunks' bounds
    starts: Array  # chunk c's remaining keys are keys[starts[c] : stops[c]]
    stops: Array
    keys: Array
    sort_buffer: Array  # after the merge, it holds the selected keys
    histograms: Array


class Selection(NamedTuple):
    half_widths: Array  # of the greedy suppression window, for each distance in y; empty for no suppression
    ties_only: bool  # the candidates are local maxima, so only those of equal score can share a window
    border: int
    max_keypoints: int
    cell_counts: Array  # the spread grid; empty for none
    rank_quotas: Array


@inlined
def get_key_pixel(key: Any) -> tuple[Any, Any]:
    return np.int64(key) & 0xFFFF, np.int64(key) >> 16 & 0xFFFF


@inlined
def get_key_score(key: Any) -> Any:
    return bits_to_float(np.int32(SCORE_BITS - (np.int64(key) >> 32)))


@inlined
def radix_sort(keys: Array, sort_buffer: Array, histogram: Array, lowest_bit: int) -> None:
    """Sort by the bits from `lowest_bit` up: stable, and in linear time."""
    varying_bits = np.uint64(0)
    for i in range(len(keys)):
        varying_bits |= keys[i] ^ keys[0]
    source, target = keys, sort_buffer[: len(keys)]
    for bit in range(lowest_bit, 64, 8):
        shift, byte = np.uint64(bit), np.uint64(0xFF)
        if varying_bits >> shift & byte:
            fill(histogram, 0)
            for i in range(len(keys)):
                histogram[source[i] >> shift & byte] += 1
            start = 0
            for digit in range(256):
                histogram[digit], start = start, start + histogram[digit]
            for i in range(len(keys)):
                bucket = source[i] >> shift & byte
                target[np.uint64(histogram[bucket])] = source[i]
                histogram[bucket] += 1
            source, target = target, source
    for i in range(len(keys)):
        keys[i] = source[i]


@kernel
def sort_chunks(
    _task: int, start: int, stop: int, score_map: ScoreMap, candidates: Candidates, ranking: Ranking
) -> None:
    """Make and sort the keys of the chunks from `start` to `stop`. Each candidate becomes live again, for the merge."""
    for chunk in range(start, stop):
        first = end = ranking.chunk_rows[chunk] * score_map.width
        is_in_pixel_order = True
        for y in range(ranking.chunk_rows[chunk], ranking.chunk_rows[chunk + 1]):
            is_in_pixel_order &= candidates.round_starts[y] == 0
            for i in range(candidates.counts[y]):
                x = np.int64(candidates.columns[y, i])
                set_bit(score_map.live[y], x)
                ranking.keys[end] = (SCORE_BITS - (score_map.bits[y, x] & SCORE_BITS)) << 32 | y << 16 | x
                end += 1
        keys, sort_buffer = ranking.keys[first:end], ranking.sort_buffer[first:end]
        radix_sort(keys, sort_buffer, ranking.histograms[chunk], 32 * is_in_pixel_order)
        ranking.starts[chunk], ranking.stops[chunk] = first, end


@inlined
def find_best_chunk(ranking: Ranking) -> int:
    best_chunk, best_key = -1, np.uint64(2**64 - 1)
    for chunk in range(len(ranking.starts)):
        if ranking.starts[chunk] < ranking.stops[chunk] and ranking.keys[ranking.starts[chunk]] < best_key:
            best_chunk, best_key = chunk, ranking.keys[ranking.starts[chunk]]
    return best_chunk


@inlined
def suppress_window(score_map: ScoreMap, half_widths: Array, x: int, y: int) -> None:
    for row in range(max(y - len(half_widths) + 1, 0), min(y + len(half_widths), score_map.height)):
        half_width = half_widths[abs(row - y)]
        clear_bits(score_map.live[row], max(x - half_width, 0), min(x + half_width, score_map.width - 1))


@kernel
def merge_chunks(score_map: ScoreMap, ranking: Ranking, selection: Selection, mask: Array) -> int:
    """Take the candidates in order through greedy suppression, the border and the mask. Returns how many pass."""
    height, width, border = score_map.height, score_map.width, selection.border
    max_count = height * width if selection.cell_counts.size else selection.max_keypoints
    count, chunk = 0, find_best_chunk(ranking)
    while count < max_count and chunk >= 0:
        key = ranking.keys[ranking.starts[chunk]]
        ranking.starts[chunk] += 1
        chunk = find_best_chunk(ranking)
        x, y = get_key_pixel(key)
        if not get_bit(score_map.live[y], x):
            continue
        is_tied = chunk >= 0 and get_key_score(ranking.keys[ranking.starts[chunk]]) == get_key_score(key)
        if is_tied or not selection.ties_only:
            suppress_window(score_map, selection.half_widths, x, y)
        if border <= x < width - border and border <= y < height - border and (mask.size == 0 or mask[y, x]):
            ranking.sort_buffer[count] = key
            count += 1
    return count


@inlined
def take_cell_rank(key: Any, selection: Selection, height: int, width: int) -> Any:
    """Count the key in its grid cell, and return how many better keys that cell holds."""
    (x, y), (row_count, column_count) = get_key_pixel(key), selection.cell_counts.shape
    cell = y * row_count // height, x * column_count // width
    selection.cell_counts[cell] += 1
    return min(selection.cell_counts[cell] - 1, selection.max_keypoints)


@inlined
def clear_cell_counts(selection: Selection) -> None:
    for row in range(len(selection.cell_counts)):
        fill(selection.cell_counts[row], 0)


@kernel
def spread_over_grid(keys: Array, selection: Selection, height: int, width: int) -> int:
    """Keep each grid cell's best key, then each cell's second, and so on up to `max_keypoints`. Returns the count."""
    quotas = selection.rank_quotas
    fill(quotas, 0)
    clear_cell_counts(selection)
    for i in range(len(keys)):
        quotas[take_cell_rank(keys[i], selection, height, width)] += 1
    remaining = selection.max_keypoints
    for rank in range(len(quotas)):
        quotas[rank] = min(quotas[rank], remaining)
        remaining -= quotas[rank]
    clear_cell_counts(selection)
    count = 0
    for i in range(len(keys)):
        rank = take_cell_rank(keys[i], selection, height, width)
        if quotas[rank]:
            quotas[rank] -= 1
            keys[count] = keys[i]
            count += 1
    return count
