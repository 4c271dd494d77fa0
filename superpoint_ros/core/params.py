"""The decoding parameters, and their validation."""

import math
from dataclasses import dataclass, replace
from enum import Enum
from numbers import Real
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from superpoint_ros.core.errors import CoreError, ErrorCode, validate_integer
from superpoint_ros.core.profiles import PROFILE_CONFIGS, DescriptorGrid, Profile
from superpoint_ros.core.tensors import Array

MAX_SIDE = 16384
MAX_CAPACITY = 2**31 - 1
MAX_REFINEMENT_ROUNDS = 16
MAX_CHUNKS = 64
MAX_SPREAD_CELLS = 256
PROFILE_DEFAULT = -1

Choice = TypeVar("Choice", bound=Enum)


@dataclass(frozen=True)
class Quantization:
    """A code q means (q - zero_point) * scale, or (q - zero_point) / scale when `reciprocal`."""

    scale: float
    zero_point: int = 0
    reciprocal: bool = False

    def scale_deltas(self, deltas: Array) -> NDArray[np.float32]:
        """Convert differences of codes to real values: scale in double precision, then round to FP32."""
        with np.errstate(all="ignore"):
            return (deltas / float(self.scale) if self.reciprocal else deltas * float(self.scale)).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Params:
    """The decoding parameters; see docs/core.md. Sizes, `nms_radius` and `border_margin` are in model pixels."""

    profile: Profile | str
    model_width: int
    model_height: int
    topk_capacity: int
    detection_threshold: float | None = None  # None: the profile's
    nms_radius: int = PROFILE_DEFAULT
    border_margin: int = PROFILE_DEFAULT
    logits_quantization: Quantization | None = None
    descriptors_quantization: Quantization | None = None
    descriptor_grid: DescriptorGrid | str | None = None  # None: the profile's
    nms_refinement_rounds: int = 2  # LightGlueV1 only
    topk_chunks: int | None = None  # None: one per task. Changes the time, never the result
    # Additions to the contract, off by default.
    break_ties: bool = False
    spread_grid: tuple[int, int] | None = None  # columns, rows
    subpixel: bool = False


def _parse_choice(enum_type: type[Choice], value: object, name: str) -> Choice:
    try:
        return enum_type(value)
    except ValueError:
        choices = ", ".join(member.value for member in enum_type)
        raise CoreError(ErrorCode.INVALID_PARAMETER, name, f"{value!r} is not one of {choices}") from None


def resolve_params(params: Params) -> Params:
    """Return the parameters validated, with the profile's defaults filled in."""

    def validate(name: str, value: object, low: int, high: int) -> int:
        return validate_integer(value, low, high, ErrorCode.INVALID_PARAMETER, name)

    def resolve_distance(name: str, value: int, default: int) -> int:
        return (
            min(default, max(width, height))
            if value == PROFILE_DEFAULT
            else validate(name, value, 0, max(width, height))
        )

    profile = _parse_choice(Profile, params.profile, "profile")
    config = PROFILE_CONFIGS[profile]
    width = validate("model_width", params.model_width, 1, MAX_SIDE)
    height = validate("model_height", params.model_height, 1, MAX_SIDE)
    threshold = config.threshold if params.detection_threshold is None else params.detection_threshold
    if not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise CoreError(ErrorCode.INVALID_PARAMETER, "detection_threshold", f"must be in [0, 1], not {threshold!r}")
    if params.topk_chunks is not None:
        validate("topk_chunks", params.topk_chunks, 1, MAX_CHUNKS)
    spread_grid = params.spread_grid
    if spread_grid is not None:
        if np.shape(spread_grid) != (2,):
            raise CoreError(ErrorCode.INVALID_PARAMETER, "spread_grid", f"must be (columns, rows), not {spread_grid!r}")
        spread_grid = (
            validate("spread_grid", spread_grid[0], 1, MAX_SPREAD_CELLS),
            validate("spread_grid", spread_grid[1], 1, MAX_SPREAD_CELLS),
        )
    return replace(
        params,
        profile=profile,
        model_width=width,
        model_height=height,
        topk_capacity=validate("topk_capacity", params.topk_capacity, 1, MAX_CAPACITY),
        detection_threshold=float(threshold),
        nms_radius=resolve_distance("nms_radius", params.nms_radius, config.radius),
        border_margin=resolve_distance("border_margin", params.border_margin, config.border),
        descriptor_grid=_parse_choice(DescriptorGrid, params.descriptor_grid or config.grid, "descriptor_grid"),
        nms_refinement_rounds=validate("nms_refinement_rounds", params.nms_refinement_rounds, 0, MAX_REFINEMENT_ROUNDS),
        spread_grid=spread_grid,
    )


def check_quantization(quantization: Quantization | None, dtype: np.dtype[np.generic], port: str) -> None:
    """Raise CoreError unless `quantization` is valid for an 8-bit `dtype`, or None for a floating-point one."""

    def make_tensor_error(reason: str) -> CoreError:
        return CoreError(ErrorCode.INVALID_TENSOR, port, reason)

    if dtype.itemsize > 1:
        if quantization is not None:
            raise make_tensor_error(f"a {dtype} tensor takes no quantization")
        return
    if not isinstance(quantization, Quantization):
        raise make_tensor_error(f"a tensor of {dtype} needs a Quantization in Params.{port}_quantization")
    if not isinstance(quantization.scale, Real) or not 0 < float(quantization.scale) < math.inf:
        raise make_tensor_error(f"the quantization scale must be finite and positive, not {quantization.scale!r}")
    codes = np.iinfo(dtype)
    validate_integer(quantization.zero_point, codes.min, codes.max, ErrorCode.INVALID_TENSOR, port, "the zero point")
