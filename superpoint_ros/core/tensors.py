"""Tensor layouts. Every layout reduces to one `Storage`, which is all that the kernels know."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from superpoint_ros.core.errors import CoreError, ErrorCode, validate_integer

BF16_BYTES = 2  # identifies the dtype without importing ml_dtypes, which takes most of a second
CHANNEL_BLOCK = 16
MAX_EXTENT = 2**24

Array = NDArray[Any]  # the dtype is the plan's, and known only at run time


@dataclass(frozen=True)
class Contiguous:
    """HWC."""


@dataclass(frozen=True)
class ChannelsFirst:
    """CHW, as ONNX models usually give it. The spec's shape stays [H, W, C]."""


@dataclass(frozen=True)
class Strided:
    """HWC with padding after each pixel's channels. Strides are in bytes, one per axis, as NumPy gives them."""

    strides: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "strides", tuple(self.strides))


@dataclass(frozen=True)
class MlaTiled:
    """Tiles in the order row, column, channel slice; each is HWC, with its channels padded to a multiple of 16."""

    tile_height: int
    tile_width: int
    tile_channels: int
    byte_planes: bool = True  # BF16 only: a tile holds all its low bytes, then all its high bytes


@dataclass(frozen=True)
class MlaCBlocked:
    """[C/16, H, W, 16]: tiles that span the grid and hold 16 channels."""

    byte_planes: bool = True


Layout = Contiguous | ChannelsFirst | Strided | MlaTiled | MlaCBlocked


@dataclass(frozen=True)
class TensorSpec:
    """A tensor's logical shape, its dtype and its layout in memory."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    layout: Layout = Contiguous()


class ChannelRun(NamedTuple):
    """Consecutive channels at a constant stride. Offsets and strides are in items of the storage."""

    channel: int
    length: int
    offset: int
    pixel_stride: int
    plane_offset: int  # from a value's low byte to its high byte


@dataclass(frozen=True)
class Storage:
    """A layout as tiles of `tile` (height, width) cells, each made of the same channel runs."""

    item_type: np.dtype[np.generic]  # what the kernels load: a float, BF16's bits, or a byte
    size: int  # in items
    runs: tuple[ChannelRun, ...]
    tile: tuple[int, int]
    tile_stride: int = 0
    channel_stride: int = 1

    @property
    def nbytes(self) -> int:
        return self.size * self.item_type.itemsize

    def compute_cell_map(self, height: int, width: int) -> NDArray[np.int64]:
        """Return [height, width, 2]: the offset of each cell's tile, and the cell's index within the tile."""
        tile_height, tile_width = self.tile
        y, x = np.indices((height, width), np.int64)
        tile = y // tile_height * -(-width // tile_width) + x // tile_width
        return np.dstack([tile * self.tile_stride, y % tile_height * tile_width + x % tile_width])


def get_item_type(dtype: DTypeLike) -> np.dtype[np.generic]:
    """Return the dtype that the kernels see. Numba has no BF16, so they handle its bits."""
    return np.dtype(np.uint16) if np.dtype(dtype).itemsize == BF16_BYTES else np.dtype(dtype)


def _get_pixel_stride(shape: tuple[int, ...], itemsize: int, strides: tuple[int, ...], port: str) -> int:
    height, width, channels = shape[-3:]
    if len(strides) != len(shape):
        raise CoreError(ErrorCode.INVALID_TENSOR, port, f"{len(strides)} strides for {len(shape)} axes")
    row, pixel, channel = strides[-3:]
    if width == 1:  # the stride of an axis of length 1 is arbitrary
        pixel = row if height > 1 else channels * itemsize
    has_tight_rows = height == 1 or row == width * pixel
    if not has_tight_rows or (channels > 1 and channel != itemsize) or pixel % itemsize or pixel < channels * itemsize:
        reason = f"strides {strides} are not HWC with adjacent channels, padding per pixel and tight rows"
        raise CoreError(ErrorCode.INVALID_TENSOR, port, reason)
    return int(pixel // itemsize)


def _resolve_tiled_storage(shape: tuple[int, ...], dtype: np.dtype[np.generic], layout: MlaTiled, port: str) -> Storage:
    height, width, channels = shape[-3:]
    tile_height, tile_width, slice_channels = (
        validate_integer(extent, 1, MAX_EXTENT, ErrorCode.INVALID_TENSOR, port, "a tile's extent")
        for extent in (layout.tile_height, layout.tile_width, layout.tile_channels)
    )
    if dtype == np.float32:
        raise CoreError(ErrorCode.INVALID_TENSOR, port, "MLA layouts hold 8-bit or BF16 values, not float32")
    if slice_channels < channels and slice_channels % CHANNEL_BLOCK:
        raise CoreError(ErrorCode.INVALID_TENSOR, port, "channel slices before the last must be a multiple of 16")
    plane_count = 2 if dtype.itemsize == BF16_BYTES and layout.byte_planes else 1
    runs, offset = [], 0
    for first in range(0, channels, slice_channels):
        length = min(slice_channels, channels - first)
        padded = length + -length % CHANNEL_BLOCK
        plane = tile_height * tile_width * padded
        runs.append(ChannelRun(first, length, offset, padded, plane))
        offset += plane_count * plane
    tile_count = -(-height // tile_height) * -(-width // tile_width)
    item_type = np.dtype(np.uint16 if dtype.itemsize == BF16_BYTES and plane_count == 1 else np.uint8)
    return Storage(item_type, tile_count * offset, tuple(runs), (tile_height, tile_width), offset)


def resolve_storage(spec: TensorSpec, port: str) -> Storage:
    """Validate the layout of `spec`, and return its Storage. `port` is for error messages."""
    height, width, channels = spec.shape[-3:]
    dtype, cell_count = np.dtype(spec.dtype), height * width
    item_type = np.dtype(np.uint8) if dtype.itemsize == 1 else get_item_type(dtype)
    match spec.layout:
        case Contiguous():
            stride = channels
        case Strided(strides):
            stride = _get_pixel_stride(spec.shape, dtype.itemsize, strides, port)
        case ChannelsFirst():
            return Storage(
                item_type,
                cell_count * channels,
                (ChannelRun(0, channels, 0, 1, 0),),
                (height, width),
                channel_stride=cell_count,
            )
        case MlaCBlocked(byte_planes):
            return _resolve_tiled_storage(spec.shape, dtype, MlaTiled(height, width, CHANNEL_BLOCK, byte_planes), port)
        case MlaTiled():
            return _resolve_tiled_storage(spec.shape, dtype, spec.layout, port)
        case _:
            raise CoreError(ErrorCode.INVALID_TENSOR, port, f"{spec.layout!r} is not a layout")
    return Storage(
        item_type, (cell_count - 1) * stride + channels, (ChannelRun(0, channels, 0, stride, 0),), (height, width)
    )
