"""Post-training quantization to an INT8 model that takes uint8 pixels and returns uint8 HWC tensors."""

import copy
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from superpoint_ros.errors import ModelError
from superpoint_ros.images import GrayImage
from superpoint_ros.models.model import Head, Tensor
from superpoint_ros.models.profiling import load_model_proto
from superpoint_ros.training.convert.conv_packing import pack_thin_convolutions
from superpoint_ros.training.convert.onnx_export import set_model_metadata, suppress_output
from superpoint_ros.training.convert.pixel_shuffle import replace_pixel_shuffles
from superpoint_ros.training.convert.space_to_depth import apply_space_to_depth

CLIPPED_PERCENT = 0.003  # of each layer's activations; clipping them allows a smaller scale
OPERATORS = ["Conv", "Relu", "Clip", "MaxPool", "Add", "Concat", "Resize", "Transpose", "Reshape"]
PER_CHANNEL_OPSET = 13
LOGIT_RANGE = 12  # a logit this far below its cell's largest has a negligible softmax


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Iterator[dict[str, Tensor]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, Tensor] | None:
        return next(self._feeds, None)


def _make_input_uint8(graph: onnx.GraphProto, input_name: str) -> None:
    consumers = [node for node in graph.node if input_name in node.input]
    if [node.op_type for node in consumers] == ["QuantizeLinear"]:
        for node in graph.node:
            node.input[:] = [input_name if name == consumers[0].output[0] else name for name in node.input]
        graph.node.remove(consumers[0])
        graph_input = next(value for value in graph.input if value.name == input_name)
        graph_input.type.tensor_type.elem_type = onnx.TensorProto.UINT8


def _make_output_uint8(graph: onnx.GraphProto, head: Head) -> tuple[float, int] | None:
    """Return the output's scale and zero point. ONNX Runtime computes in HWC, so the transpose cancels its own."""
    producer = next(node for node in graph.node if head.name in node.output)
    has_consumer = any(head.name in node.input for node in graph.node)
    if producer.op_type != "DequantizeLinear" or not head.channels_first or has_consumer:
        return None
    quantized, scale, zero_point = producer.input
    graph.node.remove(producer)
    graph.node.append(helper.make_node("Transpose", [quantized], [head.name], perm=[0, 2, 3, 1]))
    output = next(value for value in graph.output if value.name == head.name)
    output.CopyFrom(helper.make_tensor_value_info(head.name, onnx.TensorProto.UINT8, ["n", "h", "w", head.channels]))
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return float(constants[scale]), int(constants[zero_point])


class Quantizer:
    """Quantizes `float_model`. `frames`, [N, H, W], calibrate the activation ranges."""

    def __init__(self, float_model: onnx.ModelProto, frames: GrayImage) -> None:
        model = load_model_proto(float_model)
        self._model, self._feeds = model, [model.make_input_feed(frame) for frame in frames]
        cell_maxima = np.concatenate([model(frame)[0].max(-1).ravel() for frame in frames])
        self._logit_range = {
            "rmin": np.float32(cell_maxima.min() - LOGIT_RANGE),
            "rmax": np.float32(cell_maxima.max() + 1),
        }
        source = copy.deepcopy(float_model)
        ((self._input_name, example),) = self._feeds[0].items()
        if example.dtype != np.float32 or any("Linear" in node.op_type for node in source.graph.node):
            raise ModelError("the model is quantized already, or not FP32: start from its float form")
        if next(entry.version for entry in source.opset_import if entry.domain in ("", "ai.onnx")) < PER_CHANNEL_OPSET:
            source = onnx.version_converter.convert_version(source, PER_CHANNEL_OPSET)
        pack_thin_convolutions(source.graph, self._input_name, model.metadata.size_multiple)
        replace_pixel_shuffles(source.graph)
        for index, node in enumerate(source.graph.node):
            node.name = f"{node.op_type}_{index}"
        self._source = source
        self._layers = [node.name for node in source.graph.node if node.op_type == "Conv"]

    def quantize(self, float_layers: Collection[str] = (), frame_count: int | None = None) -> onnx.ModelProto:
        """Return the model with all but `float_layers` in INT8, calibrated on the first `frame_count` frames."""
        metadata = self._model.metadata
        input_quantization = {
            "scale": np.array(metadata.input_scale, np.float32),
            "zero_point": np.array(metadata.input_zero_point, np.uint8),
        }
        overrides = {self._input_name: [input_quantization], self._model.heads[0].name: [dict(self._logit_range)]}
        with tempfile.TemporaryDirectory() as directory, suppress_output():
            float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
            onnx.save(self._source, float_path)
            quantization.quantize_static(
                float_path,
                int8_path,
                _CalibrationReader(iter(self._feeds[:frame_count])),
                op_types_to_quantize=OPERATORS,
                nodes_to_exclude=list(float_layers),
                per_channel=True,
                reduce_range=True,  # 7-bit weights: without VNNI, x86 saturates sums of two 8-bit products
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                calibrate_method=quantization.CalibrationMethod.Percentile,
                extra_options={"TensorQuantOverrides": overrides, "CalibPercentile": 100 - CLIPPED_PERCENT},
            )
            quantized = onnx.load(int8_path)
        quantized.graph.ClearField("value_info")
        _make_input_uint8(quantized.graph, self._input_name)
        apply_space_to_depth(quantized.graph, self._input_name, metadata.input_zero_point)
        logits, descriptors = (_make_output_uint8(quantized.graph, head) for head in self._model.heads)
        metadata = replace(metadata, logits_quantization=logits, descriptors_quantization=descriptors)
        return set_model_metadata(quantized, metadata)

    def search_mixed_precision(
        self,
        measure_deficit: Callable[[onnx.ModelProto], float],
        measure_error: Callable[[onnx.ModelProto], float],
    ) -> tuple[onnx.ModelProto, int]:
        """Return the model with as few float layers as bring `measure_deficit` to zero or less, and their count.

        Layers return to float in the order of the `measure_error` that quantizing each alone causes.
        """
        candidate, count, max_count = self.quantize(), 0, len(self._layers) - 1
        if measure_deficit(candidate) <= 0:
            return candidate, count
        layer_sensitivity = {
            layer: measure_error(self.quantize(set(self._layers) - {layer}, frame_count=2)) for layer in self._layers
        }
        ranked_layers = sorted(self._layers, key=layer_sensitivity.__getitem__, reverse=True)
        while count < max_count and (count == 0 or measure_deficit(candidate) > 0):
            count = min(max(count + 1, count * 3 // 2), max_count)
            candidate = self.quantize(ranked_layers[:count])
        return candidate, count
