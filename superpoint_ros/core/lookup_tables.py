"""The lookup tables and readers that a plan's tensors need."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from superpoint_ros.core.kernels import scoring
from superpoint_ros.core.kernels.reading import AffineDecoding, Reader
from superpoint_ros.core.params import Quantization
from superpoint_ros.core.plan import Plan
from superpoint_ros.core.profiles import Profile

LOGITS, DESCRIPTORS = 0, 1  # the input ports' indices

Table = NDArray[np.float32]


class Scorer(NamedTuple):
    """A profile's scoring kernel and the logits' reader. The tables are indexed by a difference of 8-bit codes."""

    kernel: Callable[..., None]
    reader: Reader
    exp_table: Table | None = None  # from 0 to 255
    sigmoid_table: Table | None = None  # from -255 to 255


def _make_reader(plan: Plan, port: int, decoding: Table | AffineDecoding | int | None) -> Reader:
    storage = plan.storage[port]
    height, width = plan.inputs[port].spec.shape[-3:-1]
    # The kernels index only the cells that cover the model's size, except to sample descriptors.
    cell_map = storage.compute_cell_map(height, width)[:, : plan.cell_shape[1] if port == LOGITS else width]
    runs = np.array(storage.runs, np.int64)
    return Reader(np.ascontiguousarray(cell_map.reshape(-1, 2)), runs, storage.channel_stride, decoding)


def _get_sign_flip(plan: Plan, port: int) -> int:
    return 0x80 if plan.inputs[port].spec.dtype == np.int8 else 0


def make_value_reader(plan: Plan, port: int, quantization: Quantization | None) -> Reader:
    """Return a reader that gives the FP32 values of the input with index `port`."""
    if quantization is None:
        return _make_reader(plan, port, None)
    sign_flip = _get_sign_flip(plan, port)
    zero_point = int(quantization.zero_point) + sign_flip
    deltas = (np.arange(256) ^ sign_flip) - zero_point
    values, scale = quantization.scale_deltas(deltas), quantization.scale_deltas(np.ones(1))[0]
    with np.errstate(all="ignore"):
        is_exact = np.array_equal(deltas.astype(np.float32) * scale, values)  # as with any FP32 scale from ONNX
    decoding = AffineDecoding(np.uint8(sign_flip), np.int32(zero_point), scale) if is_exact else values
    return _make_reader(plan, port, decoding)


def _compute_exp(x: Table) -> Table:
    return np.asarray(np.exp(x.astype(np.float64)), np.float32)


def _compute_sigmoid(x: Table) -> Table:
    power = _compute_exp(-np.abs(x))
    return np.asarray(np.where(x >= 0, np.float32(1), power) / (np.float32(1) + power))


def make_scorer(plan: Plan, profile: Profile) -> Scorer:
    """Return what scores the plan's logits by `profile`."""
    quantization = plan.params.logits_quantization
    kernel = scoring.score_best_against_dustbin if profile is Profile.A65V1 else scoring.score_softmax
    if quantization is None or profile is Profile.MagicLeapDemoV1:
        return Scorer(kernel, make_value_reader(plan, LOGITS, quantization))
    # The other two profiles subtract codes first and scale the difference, so they read codes, not values.
    with np.errstate(under="ignore"):
        exp_table = _compute_exp(quantization.scale_deltas(-np.arange(256)))
        sigmoid_table = _compute_sigmoid(quantization.scale_deltas(np.arange(-255, 256)))
    return Scorer(kernel, _make_reader(plan, LOGITS, _get_sign_flip(plan, LOGITS)), exp_table, sigmoid_table)
