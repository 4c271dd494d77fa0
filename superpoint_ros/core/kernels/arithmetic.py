"""Scalar operations that the compiler can vectorize, with the same result on every CPU."""

import math
from typing import Any

from numba import types
from numba.extending import intrinsic

from superpoint_ros.core.kernels.jit import Array, inlined

LOG2_E = 1 / math.log(2)
# ln 2 in two parts. The first has 32 significant bits, so its product with an exponent is exact (Cody and Waite, 1980).
LN2_HIGH = float.fromhex("0x1.62e42feep-1")
LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
ROUNDING_OFFSET = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(n) for n in range(14))


def _define_bit_cast(source: Any, target: Any) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def cast(_typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), emit

    return cast


float_to_bits = _define_bit_cast(types.float32, types.int32)
bits_to_float = _define_bit_cast(types.int32, types.float32)
double_to_bits = _define_bit_cast(types.float64, types.int64)
bits_to_double = _define_bit_cast(types.int64, types.float64)


@inlined
def exp(x: float) -> float:
    """Return e^x in double precision, to within one ulp. The C library's `exp` would be a call for each value.

    It uses no fused multiply-add, which a CPU without that instruction would emulate in a library call.
    """
    x = 710.0 if x > 710.0 else x
    x = -746.0 if x < -746.0 else x
    rounded = x * LOG2_E + ROUNDING_OFFSET
    exponent_base2 = rounded - ROUNDING_OFFSET
    r = x - exponent_base2 * LN2_HIGH - exponent_base2 * LN2_LOW  # the remainder
    # Estrin's scheme, whose dependency chain is shorter than Horner's.
    c, r2 = TAYLOR_COEFFICIENTS, r * r
    r4 = r2 * r2
    low_terms = c[2] + c[3] * r + (c[4] + c[5] * r) * r2
    middle_terms = c[6] + c[7] * r + (c[8] + c[9] * r) * r2
    high_terms = c[10] + c[11] * r + (c[12] + c[13] * r) * r2
    series = 1 + (r + r2 * (low_terms + r4 * (middle_terms + r4 * high_terms)))
    # Two factors, so that overflow and subnormal results are rounded correctly.
    exponent = double_to_bits(rounded) - double_to_bits(ROUNDING_OFFSET) + 2 * 1023
    half = (exponent & 0xFFF) >> 1
    return float(series * bits_to_double(half << 52) * bits_to_double((exponent - half) << 52))


@inlined
def fill(values: Array, value: Any) -> None:
    for i in range(len(values)):
        values[i] = value
