"""The core's high-level interface: arrays in, Features out."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from superpoint_ros.core.bindings import bind_inputs
from superpoint_ros.core.features import Features
from superpoint_ros.core.params import Params, resolve_params
from superpoint_ros.core.pipeline import create_context, execute_bound
from superpoint_ros.core.plan import Request, check_inference, output_specs
from superpoint_ros.core.services import SERIAL, HostServices
from superpoint_ros.core.tensors import Array, ChannelsFirst, Strided, TensorSpec, get_item_type

_thread_cache = threading.local()


def infer_tensor_spec(array: Array) -> TensorSpec:
    """Return the spec of an array whose last axes are H, W and C, with the layout that its strides describe."""
    if array.ndim < 3 or array.flags.c_contiguous:
        return TensorSpec(array.shape, array.dtype)
    is_planar = np.moveaxis(array, -1, -3).flags.c_contiguous
    return TensorSpec(array.shape, array.dtype, ChannelsFirst() if is_planar else Strided(array.strides))


class Decoder:
    """Owns a plan and its context, and decodes one pair of tensors at a time.

    Args:
        inputs: The logits [H, W, 65] and descriptors [H, W, D], as specs or as example arrays.
        params: The decoding parameters. `topk_capacity` is limited to the pixel count.
        descriptor_type: The dtype of the output descriptors: int8, bfloat16 or float32.
        services: The threads to borrow.
    """

    def __init__(
        self,
        inputs: Sequence[TensorSpec | Array],
        params: Params,
        descriptor_type: DTypeLike = np.float32,
        services: HostServices = SERIAL,
    ) -> None:
        specs = [infer_tensor_spec(spec) if isinstance(spec, np.ndarray) else spec for spec in inputs]
        params = resolve_params(params)
        params = replace(params, topk_capacity=min(params.topk_capacity, params.model_width * params.model_height))
        descriptor_size = specs[-1].shape[-1] if specs and specs[-1].shape else 1
        outputs = output_specs(params.topk_capacity, descriptor_size, descriptor_type)
        self.plan = check_inference(Request(specs, outputs, params))
        self.context = create_context(self.plan, services)
        self._output_specs = [(port.spec.shape, get_item_type(port.spec.dtype)) for port in self.plan.outputs[:3]]

    def decode(self, logits: Array, descriptors: Array, mask: Array | None = None) -> Features:
        """Return the features in new arrays. No keypoint lies where `mask` [model_height, model_width] is zero."""
        outputs = [np.empty(shape, item_type) for shape, item_type in self._output_specs]
        count = execute_bound(self.context, bind_inputs(self.plan, (logits, descriptors)), outputs, mask)
        # A slice would keep the whole allocation alive.
        should_copy = 2 * count < self.plan.params.topk_capacity
        keypoints, scores, sampled = (array[:count].copy() if should_copy else array[:count] for array in outputs)
        image_size = self.plan.params.model_width, self.plan.params.model_height
        return Features(keypoints, scores, sampled.view(self.plan.outputs[2].spec.dtype), image_size=image_size)


def decode(
    logits: Array,
    descriptors: Array,
    params: Params,
    *,
    descriptor_type: DTypeLike = np.float32,
    mask: Array | None = None,
) -> Features:
    """Decode [H, W, 65] `logits` and [H, W, D] `descriptors` as a `Decoder` does.

    Each thread keeps its latest Decoder, and reuses it while the specs and parameters stay the same.
    """
    logits, descriptors = np.asarray(logits), np.asarray(descriptors)
    key = [infer_tensor_spec(logits), infer_tensor_spec(descriptors)], resolve_params(params), descriptor_type
    if getattr(_thread_cache, "key", None) != key:
        _thread_cache.decoder, _thread_cache.key = Decoder(*key), key
    return _thread_cache.decoder.decode(logits, descriptors, mask)
