"""Fixed-length SIMD vectors for kernels.

LLVM's loop vectorizer leaves short loops scalar or guards them with run-time checks, and it orders a floating-point sum
differently on each CPU. These operations compile to the CPU's own vector width, with the same result on all.
A scalar operand is converted to the vector's element type, and broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

# A lane count has to be part of an argument's type, as a tuple's length is.
ONE_LANE, LANES_8, LANES_16, LANES_64 = ((0,) * count for count in (1, 8, 16, 64))

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


class Vector(types.Type):  # type: ignore[misc]
    """The Numba type of `count` values of type `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count))


def _is_float(vector: Any) -> bool:
    return isinstance(vector.dtype, types.Float)


def _emit_pointer(context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), context.get_value_type(vector).as_pointer())


def _emit_shuffle(builder: Any, value: Any, lanes: range | list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    if isinstance(value_type, Vector):
        return value
    scalar = context.cast(builder, value, value_type, vector.dtype)
    first_lane = builder.insert_element(context.get_value_type(vector)(None), scalar, cgutils.int32_t(0))
    return _emit_shuffle(builder, first_lane, [0] * vector.count)


def _emit_compare(builder: Any, vector: Any, symbol: str, a: Any, b: Any) -> Any:
    if _is_float(vector):
        return builder.fcmp_ordered(symbol, a, b)
    return (builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned)(symbol, a, b)


def _emit_maximum(builder: Any, vector: Any, a: Any, b: Any) -> Any:
    return builder.select(_emit_compare(builder, vector, ">", a, b), a, b)


def _emit_add(builder: Any, vector: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b) if _is_float(vector) else builder.add(a, b)


def _emit_at_least(builder: Any, vector: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(_emit_compare(builder, vector, ">=", a, b), ir.IntType(vector.count))
    return builder.zext(bits, ir.IntType(64))


@_intrinsic
def load_vector(_typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Return array[index : index + len(lanes)], of a contiguous array. Bounds are not checked."""
    vector = Vector(array.dtype, lanes.count)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, signature, arguments, vector), align=1)

    return vector(array, types.intp, lanes), emit


@_intrinsic
def store_vector(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the vector's bits to a contiguous array, from `index` on. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _emit_pointer(context, builder, signature, arguments, vector), align=1)

    return types.none(array, types.intp, vector), emit


@_intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of array[index], of a contiguous array. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_pointer(context, builder, signature, arguments, Vector(array.dtype, 1))
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0i8")
        for_reading, in_all_levels, as_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), for_reading, in_all_levels, as_data])

    return types.none(array, types.intp), emit


@_intrinsic
def convert_vector(_typing: Any, vector: Any, number_class: Any) -> Any:
    """Convert between float types, from a signed integer to a float, or from an unsigned integer to a wider one."""
    result = Vector(number_class.instance_type, vector.count)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        if _is_float(vector):
            convert = builder.fpext if result.dtype.bitwidth > vector.dtype.bitwidth else builder.fptrunc
        else:
            convert = builder.sitofp if _is_float(result) else builder.zext
        return convert(arguments[0], context.get_value_type(result))

    return result(vector, number_class), emit


@_intrinsic
def reinterpret_vector(_typing: Any, vector: Any, number_class: Any) -> Any:
    """Return the same bits as another element type of the same width."""
    result = Vector(number_class.instance_type, vector.count)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(vector, number_class), emit


@_intrinsic
def gather_vector(_typing: Any, table: Any, indices: Any) -> Any:
    """Return table[indices], for unsigned `indices`."""
    result = Vector(table.dtype, indices.count)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(table)(context, builder, arguments[0]).data
        values = context.get_value_type(result)(None)
        for lane in map(cgutils.int32_t, range(indices.count)):
            index = builder.zext(builder.extract_element(arguments[1], lane), cgutils.intp_t)
            values = builder.insert_element(values, builder.load(builder.gep(data, [index])), lane)
        return values

    return result(table, indices), emit


def _define_binary(emit_operation: Callable[..., Any], result_type: Any = None) -> Any:
    def operation(_typing: Any, a: Any, b: Any) -> Any:
        vector = a if isinstance(a, Vector) else b
        if isinstance(b, Vector) and b != vector:
            return None

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = [_emit_broadcast(context, builder, arguments[i], signature.args[i], vector) for i in (0, 1)]
            return emit_operation(builder, vector, *operands)

        return (result_type or vector)(a, b), emit

    return _intrinsic(operation)


def _define_reduction(emit_operation: Callable[..., Any]) -> Any:
    def reduction(_typing: Any, vector: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            value = arguments[0]
            while half := value.type.count // 2:
                halves = (_emit_shuffle(builder, value, range(start, start + half)) for start in (0, half))
                value = emit_operation(builder, vector, *halves)
            return builder.extract_element(value, cgutils.int32_t(0))

        return vector.dtype(vector), emit

    return _intrinsic(reduction)


def _overload_operator(python_operator: Any, integer_instruction: str, float_instruction: str = "") -> None:
    def emit_operation(builder: Any, vector: Any, a: Any, b: Any) -> Any:
        return getattr(builder, float_instruction if _is_float(vector) else integer_instruction)(a, b)

    operation = _define_binary(emit_operation)

    def select_implementation(a: Any, b: Any) -> Any:
        return (lambda a, b: operation(a, b)) if isinstance(a, Vector) or isinstance(b, Vector) else None

    overload(python_operator, jit_options={"_nrt": False, "forceinline": True}, strict=False)(select_implementation)


maximum = _define_binary(_emit_maximum)  # of a and b in each lane; b where either is NaN
get_at_least_mask = _define_binary(_emit_at_least, types.uint64)  # bit i is set where a[i] >= b[i]
reduce_maximum = _define_reduction(_emit_maximum)  # unspecified if a lane is NaN
reduce_sum = _define_reduction(_emit_add)  # adds the upper half to the lower until one lane is left

_overload_operator(operator.add, "add", "fadd")
_overload_operator(operator.sub, "sub", "fsub")
_overload_operator(operator.mul, "mul", "fmul")
_overload_operator(operator.truediv, "", "fdiv")
_overload_operator(operator.xor, "xor")
_overload_operator(operator.lshift, "shl")
