"""An exact rewrite of a quantized model's strided first convolution, which ONNX Runtime then runs faster.

Its fast INT8 kernels need at least four input channels, so each block of pixels becomes the channels of one position.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from superpoint_ros.training.convert.graph_editing import TO_NCHW, insert_layout_operations


def apply_space_to_depth(graph: onnx.GraphProto, input_name: str, zero_point: int) -> None:
    """Rewrite the convolution that reads the [N, 1, H, W] uint8 input of a QDQ `graph`, if it is strided.

    `zero_point` is the input value that represents the convolution's zero padding.
    """
    consumers = [node for node in graph.node if input_name in node.input]
    convs = [node for node in graph.node if consumers[0].output[0] in node.input]
    if [node.op_type for node in consumers + convs] != ["DequantizeLinear", "Conv"]:
        return
    (dequantize,), (conv,) = consumers, convs
    filters_name = next(node.input[0] for node in graph.node if conv.input[1] in node.output)
    initializer = next(tensor for tensor in graph.initializer if tensor.name == filters_name)
    filters = numpy_helper.to_array(initializer)
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in conv.attribute}
    size, stride = filters.shape[-1], attributes.get("strides", [1])[0]
    padding, block = (size - stride) // 2, int(np.gcd(size, stride))
    expected = {"strides": [stride] * 2, "pads": [padding] * 4}
    if block == 1 or filters.shape[1:] != (1, size, size) or any(attributes.get(k) != v for k, v in expected.items()):
        return
    if size - stride != 2 * padding or set(attributes.get("dilations", [1])) != {1}:
        return

    blocks = filters.reshape(len(filters), size // block, block, size // block, block).transpose(0, 2, 4, 1, 3)
    initializer.CopyFrom(numpy_helper.from_array(blocks.reshape(len(filters), -1, *blocks.shape[3:]), filters_name))
    conv.ClearField("attribute")
    conv.attribute.append(helper.make_attribute("strides", [stride // block] * 2))

    pads, value, padded, blocked = (f"{input_name}_{part}" for part in ("pads", "pad_value", "padded", "blocked"))
    graph.initializer.append(numpy_helper.from_array(np.array([0, 0, padding, padding] * 2, np.int64), pads))
    graph.initializer.append(numpy_helper.from_array(np.array(zero_point, np.uint8), value))
    graph.node.insert(0, helper.make_node("Pad", [input_name, pads, value], [padded]))
    operations = (
        ("Reshape", [0, -1, block, 0]),
        ("Reshape", [0, 0, 0, -1, block]),
        ("Transpose", [0, 1, 3, 2, 4]),
        ("Reshape", [0, 0, 0, -1]),
        TO_NCHW,  # cancels the transpose that ONNX Runtime adds before the convolution
    )
    insert_layout_operations(graph, 1, padded, blocked, operations)
    dequantize.input[0] = blocked
