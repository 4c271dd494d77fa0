"""The core alone, for each profile, type and layout."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from ml_dtypes import bfloat16

from superpoint_ros import core
from superpoint_ros.bench.timing import Timing, time_against_orb, time_call
from superpoint_ros.core.decoder import Decoder, infer_tensor_spec
from superpoint_ros.core.tensors import resolve_storage
from superpoint_ros.extractor import Extractor
from superpoint_ros.images import GrayImage
from superpoint_ros.models.model import Model, Tensor
from superpoint_ros.settings.extractor import ExtractorSettings

CORE_DESCRIPTOR_SIZE = 256
LAYOUTS = ("dense", "channels first", "padded", "blocked", "tiled")
TYPES = {"fp32": np.dtype(np.float32), "bf16": np.dtype(bfloat16), "int8": np.dtype(np.int8)}


def _compute_float_tensors(model: Model, frame: GrayImage) -> list[Tensor]:
    logits, descriptors = model.run_dequantized(frame)
    return [logits, np.take(descriptors, range(CORE_DESCRIPTOR_SIZE), axis=2, mode="wrap")]


def _pack_tensor(
    values: Tensor, dtype: np.dtype[np.generic], layout: str
) -> tuple[Tensor, core.TensorSpec, core.Quantization | None]:
    quantization = core.Quantization(float(np.abs(values).max() / 127) or 1) if dtype == np.int8 else None
    array = (np.rint(values / quantization.scale) if quantization else values).astype(dtype)
    if layout == "channels first":
        array = np.ascontiguousarray(array.transpose(2, 0, 1)).transpose(1, 2, 0)
    elif layout == "padded":
        array = np.pad(array, ((0, 0), (0, 0), (0, 15)))[..., : array.shape[2]]
    if layout not in ("blocked", "tiled"):
        return array, infer_tensor_spec(array), quantization
    spec = core.TensorSpec(array.shape, dtype, core.MlaCBlocked() if layout == "blocked" else core.MlaTiled(16, 16, 64))
    storage = resolve_storage(spec, layout)
    tiles, pixels = storage.compute_cell_map(*array.shape[:2]).reshape(-1, 2).T[..., None]
    planes, raw = array.view(np.uint8).reshape(len(tiles), -1, dtype.itemsize), np.zeros(storage.nbytes, np.uint8)
    for run, plane in product(storage.runs, range(dtype.itemsize)):
        indices = tiles + pixels * run.pixel_stride + run.offset + plane * run.plane_offset + np.arange(run.length)
        raw[indices] = planes[:, run.channel : run.channel + run.length, plane]
    return raw, spec, quantization


def time_core(frames: list[GrayImage], settings: ExtractorSettings) -> Iterator[Timing]:
    """Time `core.execute` on the first frame's tensors, with the descriptors repeated or cut to 256 channels."""
    frame, extractor = frames[0], Extractor.from_settings(settings)
    tensors, max_keypoints = _compute_float_tensors(extractor.model, frame), extractor.settings.max_keypoints

    def time_case(name: str, values: list[Tensor], type_name: str, layout: str, params: core.Params) -> Timing:
        buffers, specs, quantizations = zip(
            *(_pack_tensor(tensor, TYPES[type_name], layout) for tensor in values), strict=True
        )
        params = replace(params, logits_quantization=quantizations[0], descriptors_quantization=quantizations[1])
        Decoder(specs, params)  # compiles, the first time on a machine
        decoder, preparation_ms = time_call(partial(Decoder, specs, params))
        context = decoder.context
        workload = partial(core.execute, context.plan, context, buffers, core.allocate_outputs(context.plan))
        return replace(
            time_against_orb(f"{params.profile} {name}", workload, [frame], max_keypoints),
            preparation_ms=preparation_ms,
        )

    height, width = frame.shape
    for profile in (profile.value for profile in core.Profile):
        params = core.Params(profile=profile, model_width=width, model_height=height, topk_capacity=max_keypoints)
        for type_name, layout in product(TYPES, LAYOUTS):
            if type_name != "fp32" or layout in LAYOUTS[:3]:
                yield time_case(f"{type_name} {layout}", tensors, type_name, layout, params)
        params = replace(params, detection_threshold=0)
        yield time_case("worst: threshold 0", tensors, "fp32", "dense", params)
        yield time_case("worst: flat logits", [np.zeros_like(tensors[0]), tensors[1]], "fp32", "dense", params)
        yield time_case("worst: huge radius", tensors, "fp32", "dense", replace(params, nms_radius=max(frame.shape)))
