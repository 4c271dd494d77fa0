"""Steerers as 8-bit integers, and as text for `features_info`."""

import base64

import numpy as np
from numpy.typing import NDArray

from superpoint_ros.datatypes import Floats, Matrix
from superpoint_ros.errors import InputError

MAX_VALUE = 127


def quantize_steerers(steerers: Matrix) -> NDArray[np.int8]:
    """Scale each of [R, D, D] matrices to the int8 range. Steered descriptors are normalized, so the scale is free."""
    peaks = np.abs(steerers).max((1, 2), keepdims=True)
    return np.rint(steerers * (MAX_VALUE / np.where(peaks > 0, peaks, 1))).astype(np.int8)


def dequantize_steerers(quantized: NDArray[np.int8]) -> Floats:
    """Return read-only float32 matrices with values from -1 to 1."""
    steerers = np.divide(quantized, MAX_VALUE, dtype=np.float32)
    steerers.flags.writeable = False
    return steerers


def encode_steerers(steerers: Floats) -> str:
    """Return "R,D,BASE64", where the bytes are the [R, D, D] int8 matrices in row-major order."""
    count, size, _ = steerers.shape
    return f"{count},{size},{base64.b64encode(quantize_steerers(steerers).tobytes()).decode()}"


def decode_steerers(text: str) -> Floats:
    """Invert `encode_steerers`. Raises InputError if `text` has another format."""
    try:
        count, size, data = str(text).split(",")
        if min(int(count), int(size)) < 1:
            raise ValueError(f"R is {count} and D is {size}")
        quantized = np.frombuffer(base64.b64decode(data, validate=True), np.int8)
        return dequantize_steerers(quantized.reshape(int(count), int(size), int(size)))
    except (ValueError, OverflowError) as error:
        raise InputError(f"steerers: expected 'R,D,BASE64' with R×D×D bytes: {error}") from error
