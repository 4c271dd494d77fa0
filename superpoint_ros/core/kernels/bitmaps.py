"""Rows of one bit for each pixel: pixel x is bit x % 64 of the row's uint64 word x // 64."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from superpoint_ros.core.kernels.jit import Array, inlined

WORD_BITS = 64
ALL_BITS = np.uint64(2**64 - 1)


@intrinsic  # type: ignore[untyped-decorator]
def count_bits(_typing: Any, word: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return word(word), emit


@inlined
def pop_lowest_bit(word: Any) -> tuple[Any, Any]:
    """Return the index of the lowest set bit of a nonzero word, and the word without that bit."""
    return np.int64(trailing_zeros(word)), word & (word - np.uint64(1))


@inlined
def get_bit(row: Array, x: Any) -> Any:
    return row[x >> 6] >> np.uint64(x & 63) & np.uint64(1)


@inlined
def set_bit(row: Array, x: Any) -> None:
    row[x >> 6] |= np.uint64(1) << np.uint64(x & 63)


@inlined
def clear_bits(row: Array, first: int, last: int) -> None:
    """Clear pixels `first` to `last`, inclusive. Both must be within the row."""
    mask = ALL_BITS << np.uint64(first & 63)
    for word in range(first >> 6, last >> 6):
        row[word] &= ~mask
        mask = ALL_BITS
    row[last >> 6] &= ~(mask & ALL_BITS >> np.uint64(63 - (last & 63)))
