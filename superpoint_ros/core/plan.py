"""Validates a request, and makes an immutable plan of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from superpoint_ros.core.errors import CoreError, ErrorCode, validate_integer
from superpoint_ros.core.params import MAX_CAPACITY, MAX_SIDE, Params, check_quantization, resolve_params
from superpoint_ros.core.profiles import CELL, LOGIT_CHANNELS, PROFILE_CONFIGS, Profile, ProfileConfig
from superpoint_ros.core.tensors import Array, Contiguous, Storage, TensorSpec, resolve_storage

INPUT_PORTS = ("logits", "descriptors")
OUTPUT_PORTS = ("keypoints", "scores", "output_descriptors", "count")
DESCRIPTOR_TYPES = ("int8", "bfloat16", "float32")
INPUT_TYPES = (*DESCRIPTOR_TYPES, "uint8")
MAX_DESCRIPTOR_SIZE = 65535


@dataclass(frozen=True)
class Request:
    """The specs of the two inputs and the four outputs, in port order, and the parameters."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    params: Params


@dataclass(frozen=True)
class Port:
    """The requirements on a buffer: at least `nbytes` long, at an address that is a multiple of `alignment`."""

    name: str
    spec: TensorSpec
    nbytes: int
    alignment: int


@dataclass(frozen=True, eq=False)
class Plan:
    """A validated request, with the profile's defaults filled in. `storage` describes the two inputs."""

    params: Params
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    storage: tuple[Storage, ...]

    @cached_property
    def config(self) -> ProfileConfig:
        """The constants of the plan's profile."""
        return PROFILE_CONFIGS[Profile(self.params.profile)]

    @property
    def cell_shape(self) -> tuple[int, int]:
        """The rows and columns of cells that cover the model's size. The tensors may have more."""
        return -(-self.params.model_height // CELL), -(-self.params.model_width // CELL)


def output_specs(capacity: int, descriptor_size: int, descriptor_type: DTypeLike = np.float32) -> list[TensorSpec]:
    """Return the four output specs for `capacity` keypoints, with `descriptor_size` values of `descriptor_type`."""
    return [
        TensorSpec((capacity, 2), np.float32),
        TensorSpec((capacity,), np.float32),
        TensorSpec((capacity, descriptor_size), descriptor_type),
        TensorSpec((1,), np.int32),
    ]


def allocate_outputs(plan: Plan) -> list[Array]:
    """Return uninitialized arrays for the four outputs of `plan`."""
    return [np.empty(port.spec.shape, port.spec.dtype) for port in plan.outputs]


def _get_dtype_name(dtype: DTypeLike) -> str:
    """Return a name such as float32, or >f4 for the other byte order."""
    try:
        return str(np.dtype(dtype))
    except TypeError:
        return repr(dtype)


def _validate_spec(spec: TensorSpec, allowed: Sequence[str], port: str) -> TensorSpec:
    if not isinstance(spec, TensorSpec):
        raise CoreError(ErrorCode.INVALID_TENSOR, port, f"expected a TensorSpec, not {type(spec).__name__}")
    if (name := _get_dtype_name(spec.dtype)) not in allowed:
        raise CoreError(ErrorCode.INVALID_TENSOR, port, f"the type must be {' or '.join(allowed)}, not {name}")
    shape = tuple(validate_integer(n, 1, MAX_CAPACITY, ErrorCode.INVALID_TENSOR, port, "an extent") for n in spec.shape)
    return TensorSpec(shape, np.dtype(spec.dtype), spec.layout)


def _check_shapes(logits: TensorSpec, descriptors: TensorSpec, params: Params) -> None:
    def require(condition: bool, port: str, reason: str) -> None:
        if not condition:
            raise CoreError(ErrorCode.INVALID_TENSOR, port, reason)

    for port, shape in zip(INPUT_PORTS, (logits.shape, descriptors.shape), strict=True):
        is_one_image = 3 <= len(shape) <= 6 and prod(shape[:-3]) == 1
        require(is_one_image, port, f"the shape must be [H, W, C] after at most three axes of 1, not {list(shape)}")
    height, width, channels = logits.shape[-3:]
    require(channels == LOGIT_CHANNELS, "logits", f"the last axis must have 65 channels, not {channels}")
    require(max(height, width) * CELL <= MAX_SIDE, "logits", f"the grid spans more than {MAX_SIDE} pixels a side")
    is_covered = height * CELL >= params.model_height and width * CELL >= params.model_width
    require(
        is_covered, "logits", f"{width}×{height} cells do not cover {params.model_width}×{params.model_height} pixels"
    )
    grid = descriptors.shape[-3:-1]
    require(grid == (height, width), "descriptors", f"the grid is {list(grid)}, and the logits' is {[height, width]}")
    require(descriptors.shape[-1] <= MAX_DESCRIPTOR_SIZE, "descriptors", f"D must be at most {MAX_DESCRIPTOR_SIZE}")


def _make_output_port(name: str, actual: TensorSpec, expected: TensorSpec) -> Port:
    spec = _validate_spec(
        actual, DESCRIPTOR_TYPES if name == "output_descriptors" else [_get_dtype_name(expected.dtype)], name
    )
    if spec.shape != expected.shape or spec.layout != Contiguous():
        reason = f"must be contiguous with shape {list(expected.shape)}, not {spec.layout} {list(spec.shape)}"
        raise CoreError(ErrorCode.INVALID_TENSOR, name, reason)
    itemsize = np.dtype(spec.dtype).itemsize
    return Port(name, spec, prod(spec.shape) * itemsize, itemsize)


def check_port_count(actual: Sequence[object], names: Sequence[str], code: ErrorCode, side: str) -> None:
    """Raise CoreError for the port `side` unless `actual` has one entry for each of `names`."""
    if len(actual) != len(names):
        raise CoreError(code, side, f"expected {len(names)} ({', '.join(names)}), got {len(actual)}")


def check_inference(request: Request) -> Plan:
    """Validate all metadata of `request`, and return its plan. Raises CoreError for the first fault."""
    params = resolve_params(request.params)
    check_port_count(request.inputs, INPUT_PORTS, ErrorCode.INVALID_TENSOR, "inputs")
    check_port_count(request.outputs, OUTPUT_PORTS, ErrorCode.INVALID_TENSOR, "outputs")
    specs = [_validate_spec(spec, INPUT_TYPES, port) for spec, port in zip(request.inputs, INPUT_PORTS, strict=True)]
    _check_shapes(specs[0], specs[1], params)
    inputs, storage = [], []
    quantizations = params.logits_quantization, params.descriptors_quantization
    for port, spec, quantization in zip(INPUT_PORTS, specs, quantizations, strict=True):
        check_quantization(quantization, np.dtype(spec.dtype), port)
        storage.append(resolve_storage(spec, port))
        inputs.append(Port(port, spec, storage[-1].nbytes, np.dtype(spec.dtype).itemsize))
    expected = output_specs(params.topk_capacity, specs[1].shape[-1])
    outputs = map(_make_output_port, OUTPUT_PORTS, request.outputs, expected)
    return Plan(params, tuple(inputs), tuple(outputs), tuple(storage))
