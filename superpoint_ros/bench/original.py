"""The original SuperPoint architecture. Its weights are random, since they do not change the time."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from superpoint_ros.bench.timing import Timing, make_orb_workload, time_interleaved
from superpoint_ros.extractor import Extractor
from superpoint_ros.images import GrayImage
from superpoint_ros.models.onnx_graph import IR_VERSION, OPSET
from superpoint_ros.models.profiling import load_model_proto
from superpoint_ros.settings.extractor import ExtractorSettings

STAGES = (64, 64, 128, 128)  # each has two layers, and pooling lies between them
HEAD_WIDTH = 256
HEADS = {"logits": 65, "descriptors": 256}


def _build_original_model() -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    graph = helper.make_graph([], "original", [], [])
    graph.input.append(helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 1, "height", "width"]))

    def add_node(operator: str, *inputs: str, **attributes: list[int]) -> str:
        graph.node.append(helper.make_node(operator, inputs, [str(len(graph.node))], **attributes))  # type: ignore[arg-type]
        return str(graph.node[-1].output[0])

    def add_convolution(source: str, inputs: int, outputs: int, kernel: int = 3) -> str:
        filters = rng.normal(0, (2 / inputs) ** 0.5 / kernel, (outputs, inputs, kernel, kernel)).astype(np.float32)
        graph.initializer.append(numpy_helper.from_array(filters, f"filters{len(graph.node)}"))
        return add_node("Conv", source, graph.initializer[-1].name, pads=[kernel // 2] * 4)

    features, channels = "image", 1
    for stage, width in enumerate(STAGES):
        if stage:
            features = add_node("MaxPool", features, kernel_shape=[2, 2], strides=[2, 2])
        for _ in range(2):
            features, channels = add_node("Relu", add_convolution(features, channels, width)), width
    for outputs in HEADS.values():
        head = add_convolution(
            add_node("Relu", add_convolution(features, channels, HEAD_WIDTH)), HEAD_WIDTH, outputs, 1
        )
        graph.output.append(helper.make_tensor_value_info(head, onnx.TensorProto.FLOAT, None))
    return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])


def time_original(frames: list[GrayImage], settings: ExtractorSettings) -> Iterator[Timing]:
    """Time the original network alone, and compare it with the whole Extractor."""
    original, extractor = (
        load_model_proto(_build_original_model(), settings.provider, settings.threads),
        Extractor.from_settings(settings),
    )
    orb = make_orb_workload(frames, settings.max_keypoints)
    ms, orb_ms, extractor_ms = time_interleaved(partial(original, frames[0]), orb, partial(extractor, frames[0]))
    yield Timing("original SuperPoint", ms, orb_ms, figures={"times_ours": ms / extractor_ms})
