"""The caller's buffers, checked against a plan and viewed as the kernels take them. Nothing is copied."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from superpoint_ros.core.errors import CoreError, ErrorCode
from superpoint_ros.core.plan import INPUT_PORTS, OUTPUT_PORTS, Plan, Port, check_port_count
from superpoint_ros.core.tensors import Array, ChannelsFirst, Contiguous, Strided, get_item_type

Buffer = Array | bytes | bytearray | memoryview


def _make_buffer_error(port: str, reason: str) -> CoreError:
    return CoreError(ErrorCode.INVALID_BUFFER, port, reason)


def _drop_unit_axes(values: Sequence[int], shape: Sequence[int]) -> list[int]:
    """Return the entries for the axes that are longer than 1."""
    return [value for value, extent in zip(values, shape, strict=True) if extent != 1]


def _has_shape(array: Array, shape: tuple[int, ...]) -> bool:
    return array.shape == shape or _drop_unit_axes(array.shape, array.shape) == _drop_unit_axes(shape, shape)


def _to_memory_order(array: Array, port: Port) -> Array:
    """Check a multidimensional array's shape and strides against the plan, and return it in memory order."""
    shape, layout = port.spec.shape, port.spec.layout
    if isinstance(layout, Strided) and _has_shape(array, shape):
        if _drop_unit_axes(array.strides, array.shape) != _drop_unit_axes(layout.strides, shape):
            raise _make_buffer_error(
                port.name, f"the array's strides are {array.strides}, and the plan's {layout.strides}"
            )
        return as_strided(array, (port.nbytes // array.itemsize,), (array.itemsize,), writeable=False)
    if isinstance(layout, ChannelsFirst):
        if array.shape[-3:] == shape[-3:] and not (
            array.flags.c_contiguous and _has_shape(array, _to_chw_shape(shape))
        ):
            array = np.moveaxis(array, -1, -3)
        shape = _to_chw_shape(shape)
    if isinstance(layout, Contiguous | ChannelsFirst) and not _has_shape(array, shape):
        raise _make_buffer_error(
            port.name, f"the array's shape is {list(array.shape)}, and the plan needs {list(shape)}"
        )
    return array


def _to_chw_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[-1], *shape[-3:-1]


def _bind_bytes(buffer: Buffer, port: Port) -> Array:
    spec = port.spec
    if type(buffer) is np.ndarray and buffer.shape == spec.shape and buffer.dtype == spec.dtype:
        flags = buffer.flags
        if type(spec.layout) is Contiguous and flags.c_contiguous and flags.aligned:  # the usual case, checked quickly
            return buffer.ravel().view(np.uint8)
    try:
        array = buffer if isinstance(buffer, np.ndarray) else np.frombuffer(buffer, np.uint8)
    except (TypeError, BufferError) as error:
        raise _make_buffer_error(port.name, f"not a contiguous buffer: {error}") from error
    if array.dtype != port.spec.dtype and not (array.dtype == np.uint8 and array.ndim == 1):
        raise _make_buffer_error(
            port.name, f"the array holds {array.dtype}, and the plan {port.spec.dtype} (or flat raw bytes)"
        )
    if array.ndim > 1:
        array = _to_memory_order(array, port)
    if not array.flags.c_contiguous:
        raise _make_buffer_error(port.name, f"the array's strides {array.strides} are not those of {port.spec.layout}")
    if array.nbytes < port.nbytes:
        raise _make_buffer_error(port.name, f"the buffer has {array.nbytes} bytes, and the plan needs {port.nbytes}")
    if array.ctypes.data % port.alignment:
        raise _make_buffer_error(port.name, f"the buffer is not aligned to {port.alignment} bytes")
    return array.reshape(-1).view(np.uint8)[: port.nbytes]


def bind_inputs(plan: Plan, inputs: Sequence[Buffer]) -> list[Array]:
    """Validate the input buffers, and return flat, read-only views of them."""
    check_port_count(inputs, INPUT_PORTS, ErrorCode.INVALID_BUFFER, "inputs")
    bindings = zip(inputs, plan.inputs, plan.storage, strict=True)
    return [make_read_only(_bind_bytes(buffer, port).view(storage.item_type)) for buffer, port, storage in bindings]


def bind_outputs(plan: Plan, outputs: Sequence[Buffer], inputs: Sequence[Array]) -> list[Array]:
    """Validate the output buffers, which must overlap neither each other nor `inputs`, and return shaped views."""
    check_port_count(outputs, OUTPUT_PORTS, ErrorCode.INVALID_BUFFER, "outputs")
    bound = dict(zip(INPUT_PORTS, inputs, strict=True))
    for buffer, port in zip(outputs, plan.outputs, strict=True):
        raw = _bind_bytes(buffer, port)
        if not raw.flags.writeable:
            raise _make_buffer_error(port.name, "the buffer is read-only")
        for name, other in bound.items():
            if np.may_share_memory(raw, other):
                raise _make_buffer_error(port.name, f"the buffer overlaps {name}")
        bound[port.name] = raw.view(get_item_type(port.spec.dtype)).reshape(port.spec.shape)
    return [bound[name] for name in OUTPUT_PORTS]


def bind_mask(plan: Plan, mask: Array, outputs: Sequence[Array]) -> Array:
    """Validate `mask`, and return a read-only uint8 view of it."""
    shape = plan.params.model_height, plan.params.model_width
    if not isinstance(mask, np.ndarray) or mask.dtype not in (np.uint8, np.bool_) or mask.shape != shape:
        raise _make_buffer_error("mask", f"must be a uint8 or bool array of shape {list(shape)}")
    if not mask.flags.c_contiguous or any(np.may_share_memory(mask, output) for output in outputs):
        raise _make_buffer_error("mask", "must be contiguous, and overlap no output")
    return make_read_only(mask.view(np.uint8))


def make_read_only(view: Array) -> Array:
    """Clear the writeable flag. It is part of a Numba signature, so varying it would compile a kernel twice."""
    view.flags.writeable = False
    return view
