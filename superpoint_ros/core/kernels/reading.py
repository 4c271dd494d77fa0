"""Reads one cell's channels in place, from any layout and dtype."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from superpoint_ros.core.kernels.jit import Array, by_type, inlined
from superpoint_ros.core.kernels.vectors import (
    LANES_16,
    LANES_64,
    ONE_LANE,
    convert_vector,
    gather_vector,
    load_vector,
    prefetch,
    reduce_maximum,
    reinterpret_vector,
    store_vector,
)


class AffineDecoding(NamedTuple):
    """Dequantization by arithmetic, which vectorizes where a table lookup does not."""

    sign_flip: np.uint8  # the bit that turns a code into an unsigned one
    zero_point: np.int32  # as an unsigned code
    scale: np.float32


class Reader(NamedTuple):
    cell_map: Array  # rows of Storage.compute_cell_map
    runs: Array  # rows of tensors.ChannelRun
    channel_stride: int
    # For 8-bit data: a table of each byte's value, the arithmetic for it, or only the sign flip, to read codes.
    decoding: Array | AffineDecoding | int | None


def _load_float(data: Array, index: int, plane_offset: int, decoding: Any, lanes: Any) -> Any:
    return load_vector(data, index, lanes)


def _load_bfloat16(data: Array, index: int, plane_offset: int, decoding: Any, lanes: Any) -> Any:
    return reinterpret_vector(convert_vector(load_vector(data, index, lanes), np.int32) << 16, np.float32)


def _load_byte_planes(data: Array, index: int, plane_offset: int, decoding: Any, lanes: Any) -> Any:
    low = convert_vector(load_vector(data, index, lanes), np.int32)
    high = convert_vector(load_vector(data, index + plane_offset, lanes), np.int32)
    return reinterpret_vector((low << 16) + (high << 24), np.float32)


def _load_codes(data: Array, index: int, plane_offset: int, decoding: Any, lanes: Any) -> Any:
    return load_vector(data, index, lanes) ^ decoding


def _load_affine(data: Array, index: int, plane_offset: int, decoding: Any, lanes: Any) -> Any:
    codes = convert_vector(load_vector(data, index, lanes) ^ decoding.sign_flip, np.int32)
    return convert_vector(codes - decoding.zero_point, np.float32) * decoding.scale


def _load_from_table(data: Array, index: int, plane_offset: int, decoding: Any, lanes: Any) -> Any:
    return gather_vector(decoding, load_vector(data, index, lanes))


@by_type
def load_channels(data: Any, index: Any, plane_offset: Any, decoding: Any, lanes: Any) -> Callable[..., Any]:
    """Return a vector of adjacent channels: FP32 values, or unsigned codes."""
    if data.dtype != types.uint8:
        return _load_float if data.dtype == types.float32 else _load_bfloat16
    if isinstance(decoding, types.Array):
        return _load_from_table
    if isinstance(decoding, types.NamedTuple):
        return _load_affine
    return _load_codes if isinstance(decoding, types.Integer) else _load_byte_planes


@inlined
def prefetch_cell(data: Array, reader: Reader, cell: int) -> None:
    """Start loading the first run of the cell's channels."""
    start = reader.cell_map[cell, 0] + reader.cell_map[cell, 1] * reader.runs[0, 3]
    prefetch(data, start)
    prefetch(data, start + reader.runs[0, 1] - 1)


@inlined
def read_cell(data: Array, reader: Reader, cell: int, out: Array) -> None:
    """Write the channels of `cell`, a row-major index into the grid, to `out`."""
    tile_offset, pixel, runs = reader.cell_map[cell, 0], reader.cell_map[cell, 1], reader.runs
    stride = reader.channel_stride
    for run in range(len(runs)):
        channel, length, plane_offset = runs[run, 0], runs[run, 1], runs[run, 4]
        start = tile_offset + runs[run, 2] + pixel * runs[run, 3]
        i = 0
        while stride == 1 and i + 16 <= length:
            store_vector(out, channel + i, load_channels(data, start + i, plane_offset, reader.decoding, LANES_16))
            i += 16
        while i < length:
            value = load_channels(data, start + i * stride, plane_offset, reader.decoding, ONE_LANE)
            store_vector(out, channel + i, value)
            i += 1


@inlined
def read_logits(data: Array, reader: Reader, cell: int, scratch: Array) -> tuple[Any, Any]:
    """Return a vector of the cell's 64 pixel logits, and its dustbin. Scattered channels pass through `scratch`."""
    if len(reader.runs) > 1 or reader.channel_stride != 1:
        read_cell(data, reader, cell, scratch)
        return load_vector(scratch, 0, LANES_64), scratch[64]
    index, plane_offset = np.uint64(cell), reader.runs[0, 4]
    start = reader.cell_map[index, 0] + reader.cell_map[index, 1] * reader.runs[0, 3]
    dustbin = reduce_maximum(load_channels(data, start + 64, plane_offset, reader.decoding, ONE_LANE))
    return load_channels(data, start, plane_offset, reader.decoding, LANES_64), dustbin
