"""Packing tensors as docs/core.md lays them out, between guard bytes."""

import numpy as np

from superpoint_ros import core

GUARD_SIZE, PADDING_BYTE = 64, 0xFF  # as a float, PADDING_BYTE is NaN: reading any padding shows


class GuardedBuffer:
    def __init__(self, content):
        self._all = np.full(len(content) + 2 * GUARD_SIZE, PADDING_BYTE, np.uint8)
        self.buffer = self._all[GUARD_SIZE:-GUARD_SIZE]
        self.buffer[:] = np.frombuffer(content, np.uint8)

    def is_intact(self):
        return (self._all[:GUARD_SIZE] == PADDING_BYTE).all() and (self._all[-GUARD_SIZE:] == PADDING_BYTE).all()


def _iter_tiles(tensor, tile_height, tile_width, tile_channels, byte_planes):
    height, width, channels = tensor.shape
    values = tensor.view(np.uint8).reshape(height, width, channels, tensor.itemsize)
    for y in range(0, height, tile_height):
        for x in range(0, width, tile_width):
            for c in range(0, channels, tile_channels):
                part = values[y : y + tile_height, x : x + tile_width, c : c + tile_channels]
                tile = np.full(
                    (tile_height, tile_width, (part.shape[2] + 15) // 16 * 16, tensor.itemsize), PADDING_BYTE, np.uint8
                )
                tile[: part.shape[0], : part.shape[1], : part.shape[2]] = part
                yield (np.moveaxis(tile, 3, 0) if byte_planes else tile).tobytes()


def pack_tensor(tensor, layout_name, rng):
    """The spec and the bytes."""
    height, width, channels = tensor.shape
    leading, planes = (1,) * rng.integers(4), bool(rng.integers(2))
    if layout_name == "contiguous":
        layout, content = core.Contiguous(), tensor.tobytes()
    elif layout_name == "channels first":
        layout, content = core.ChannelsFirst(), tensor.transpose(2, 0, 1).tobytes()
    elif layout_name == "strided":
        padding = bytes([PADDING_BYTE]) * (int(rng.integers(1, 9)) * tensor.itemsize)
        pixel = channels * tensor.itemsize + len(padding)
        row = width * pixel if height > 1 else 12345
        layout = core.Strided((*(7 for _ in leading), row, pixel if width > 1 else 3, tensor.itemsize))
        content = padding.join(cell.tobytes() for cell in tensor.reshape(-1, channels))
    elif layout_name == "blocked":
        layout, content = core.MlaCBlocked(planes), b"".join(_iter_tiles(tensor, height, width, 16, planes))
    else:
        tile = int(rng.integers(1, 5)), int(rng.integers(1, 5)), int(rng.choice([16, 32, 48, channels]))
        layout, content = core.MlaTiled(*tile, planes), b"".join(_iter_tiles(tensor, *tile, planes))
    return core.TensorSpec(leading + tensor.shape, tensor.dtype, layout), content
