"""Decodes depth images (REP 118) to meters."""

import struct

import numpy as np
from numpy.typing import NDArray

from superpoint_ros.errors import ImageError
from superpoint_ros.images import MAX_UINT16, DepthImage, Image, check_size
from superpoint_ros.messages.image_codecs import decode_image
from superpoint_ros.messages.images import decode_raw
from superpoint_ros.messages.types import Message

TOPIC_DEPTH_SCALE = 1000.0  # counts per meter
DEPTH_ENCODINGS = ("16uc1", "mono16", "32fc1", "64fc1")
PNG_SIGNATURE = b"\x89PNG"
COMPRESSED_DEPTH_HEADER = struct.Struct("<iff")  # format, and the two parameters of inverse depth quantization
RVL_HEADER = struct.Struct("<II")  # width, height


def decode_depth_message(message: Message, depth_scale: float = TOPIC_DEPTH_SCALE) -> DepthImage:
    """Return [H, W] meters, with NaN in holes, from an Image or CompressedImage `message`.

    `depth_scale` is the counts per meter of a 16-bit image. Floating-point images are in meters.
    """
    if not hasattr(message, "format"):
        if message.encoding.strip().lower() not in DEPTH_ENCODINGS:
            raise ImageError(f"expected depth with the encoding 16UC1 or 32FC1, not {message.encoding[:40]!r}")
        return convert_depth_to_meters(decode_raw(message), depth_scale)
    data, message_format = bytes(message.data), message.format.lower()
    if "compresseddepth" in message_format and not data.startswith(PNG_SIGNATURE):
        return convert_depth_to_meters(_decode_compressed_depth(data, message_format), depth_scale)
    return convert_depth_to_meters(decode_image(data), depth_scale)


def convert_depth_to_meters(depth: Image, depth_scale: float) -> DepthImage:
    """Convert [H, W] uint16 counts, of which `depth_scale` make a meter, or floating-point meters.

    Values that are zero, negative, infinite or the saturated 65535 become NaN.
    """
    if depth.ndim != 2 or not (depth.dtype == np.uint16 or depth.dtype.kind == "f"):
        raise ImageError(f"expected depth as one channel of uint16 or float, not {depth.dtype} {depth.shape}")
    meters = depth.astype(np.float32)
    is_valid = (meters > 0) & (meters < (MAX_UINT16 if depth.dtype == np.uint16 else np.inf))
    if depth.dtype == np.uint16:
        meters /= np.float32(depth_scale)
    np.copyto(meters, np.float32(np.nan), where=~is_valid)
    return meters


def _decode_compressed_depth(data: bytes, message_format: str) -> Image:
    """Decode the format of compressed_depth_image_transport, which stores 32FC1 as quantized inverse depth."""
    if len(data) < COMPRESSED_DEPTH_HEADER.size + RVL_HEADER.size:
        raise ImageError(f"the compressedDepth data is truncated: {len(data)} bytes")
    _, numerator, offset = COMPRESSED_DEPTH_HEADER.unpack_from(data)
    payload = data[COMPRESSED_DEPTH_HEADER.size :]
    counts = _decode_rvl(payload) if "rvl" in message_format else decode_image(payload)
    if not message_format.startswith("32f"):
        return counts
    inverse_depth = counts.astype(np.float32)
    with np.errstate(all="ignore"):
        return np.where(inverse_depth > 0, np.float32(numerator) / (inverse_depth - np.float32(offset)), np.float32(0))


def _decode_rvl(data: bytes) -> NDArray[np.uint16]:
    """Decode RVL: A. D. Wilson, "Fast Lossless Depth Image Compression", ACM ISS 2017.

    The stream repeats a count of zeros, a count of nonzero pixels, and the zigzag-coded differences of those pixels.
    """
    width, height = RVL_HEADER.unpack_from(data)
    check_size(width, height)
    values = _decode_rvl_integers(data[RVL_HEADER.size :])
    run_lengths, is_difference = [], np.ones(len(values), bool)
    position = pixel_count = 0
    while pixel_count < width * height and position + 2 <= len(values):
        zero_count, nonzero_count = values[position : position + 2].tolist()
        is_difference[position : position + 2] = False
        run_lengths += [zero_count, nonzero_count]
        position, pixel_count = position + 2 + nonzero_count, pixel_count + zero_count + nonzero_count
    if pixel_count != width * height or position > len(values):
        raise ImageError("the RVL depth data is truncated or damaged")
    zigzag = values[:position][is_difference[:position]]
    pixels = np.zeros(pixel_count, np.uint16)
    is_nonzero = np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)
    pixels[is_nonzero] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1)).astype(np.uint16)
    return pixels.reshape(height, width)


def _decode_rvl_integers(data: bytes) -> NDArray[np.int64]:
    """Each nibble holds three bits, least significant first, and a continuation bit. Words fill from the top."""
    octets = np.frombuffer(data, "<u4", len(data) // 4).astype(">u4").view(np.uint8)
    nibbles = np.column_stack([octets >> 4, octets & 15]).ravel()
    last_indices = np.flatnonzero(nibbles < 8)
    lengths = np.diff(last_indices, prepend=-1)
    if lengths.max(initial=0) > 11:  # more than 32 bits
        raise ImageError("the RVL depth data is damaged")
    values = nibbles[last_indices].astype(np.int64)
    for distance in range(1, lengths.max(initial=0)):
        indices = np.flatnonzero(lengths > distance)
        values[indices] = values[indices] << 3 | nibbles[last_indices[indices] - distance] & 7
    return values
