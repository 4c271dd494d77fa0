"""Per-layer cost of a model. Needs the onnx package."""

import json
import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from math import prod
from pathlib import Path
from statistics import median

import numpy as np

from superpoint_ros.errors import require_extra
from superpoint_ros.models.model import Model, Tensor
from superpoint_ros.models.session import open_session

with require_extra("models"):
    import onnx

FILTERS_INPUT = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
RUN_COUNT = 5


def load_model_proto(model: onnx.ModelProto, provider: str = "CPU", threads: int = 1) -> Model:
    """Open an ONNX model that is in memory."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        return Model(file.name, provider, threads)


@dataclass(frozen=True)
class LayerCost:
    """A layer's filter shape, its multiply-accumulates and its milliseconds."""

    name: str
    shape: str
    macs: int
    ms: float


def _measure_node_times(source: onnx.ModelProto, feed: dict[str, Tensor]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        onnx.save(source, file := Path(directory, "model.onnx"))
        session = open_session(file, profile_prefix=str(Path(directory, "profile")))
        for _ in range(RUN_COUNT):
            session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    times = defaultdict(list)
    for event in (event for event in events if event["name"].endswith("_kernel_time")):
        times[event["name"]].append(event["dur"] / 1000)
    return {name: median(values) for name, values in times.items()}


def measure_layers(model: Model, width: int, height: int) -> list[LayerCost]:
    """Return the cost of each convolution with the operators fused into it, then of all other operators together."""
    source, feed = onnx.load(model.path), model.make_input_feed(np.zeros((height, width), np.uint8))
    graph = source.graph
    for index, node in enumerate(graph.node):
        node.name = f"node{index}"
    times = _measure_node_times(source, feed)
    ((name, example),) = feed.items()
    for axis, extent in zip(
        next(i for i in graph.input if i.name == name).type.tensor_type.shape.dim, example.shape, strict=True
    ):
        axis.dim_value = extent
    graph.ClearField("value_info")
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    inferred = onnx.shape_inference.infer_shapes(source, data_prop=True).graph
    shapes = {
        v.name: [axis.dim_value for axis in v.type.tensor_type.shape.dim]
        for v in (*inferred.value_info, *inferred.output)
    }
    shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    layers = []
    for number, node in enumerate((node for node in graph.node if node.op_type in FILTERS_INPUT), start=1):
        filters = shapes.get(node.input[FILTERS_INPUT[node.op_type]], [0])
        # A fused node is named after the convolution, its output, or the output of the operator that follows.
        aliases = [node.name, node.output[0], *(n.output[0] for n in graph.node if node.output[0] in n.input)]
        pattern = re.compile(f"(fused )?({'|'.join(map(re.escape, aliases))})(_bn)?(_nchwc|_token_\\d+)?_kernel_time")
        ms = sum(times.pop(name) for name in list(times) if pattern.fullmatch(name))
        macs = prod(shapes.get(node.output[0], [0])) * prod(filters[1:])
        layers.append(LayerCost(f"convolution {number}", "×".join(map(str, filters)), macs, ms))
    return [*layers, LayerCost("other operators", "", 0, sum(times.values()))]
