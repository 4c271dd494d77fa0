"""An exact rewrite of a model's first stride-1 convolutions, which ONNX Runtime then runs faster in INT8.

With few channels, im2col costs more than the arithmetic. One wider filter therefore computes several neighboring
pixels as extra channels, which in HWC order is the same memory layout.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from superpoint_ros.training.convert.graph_editing import TO_NCHW, TO_NHWC, insert_layout_operations, replace_parameters

MAX_CHANNELS = 16  # with more, the zeros in the wider filter cost what the rewrite saves
SECOND_LAYER_SPAN = 4


def pack_thin_convolutions(graph: onnx.GraphProto, input_name: str, size_multiple: int) -> None:
    """Rewrite the first two convolutions of a float `graph` whose input width is a multiple of `size_multiple`."""
    graph.ClearField("value_info")
    if first := _pack_convolution(graph, input_name, size_multiple, max_out_channels=4 * MAX_CHANNELS):
        _pack_convolution(graph, first, SECOND_LAYER_SPAN, max_out_channels=MAX_CHANNELS)


def _pack_convolution(graph: onnx.GraphProto, source: str, span: int, max_out_channels: int) -> str | None:
    """If a stride-1 convolution and a ReLU are the only consumers of `source`, give them a stride of `span` pixels.

    Return the name of their output, or None if nothing was rewritten.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    convs = [node for node in graph.node if source in node.input]
    relus = [node for node in graph.node if convs and convs[0].output[0] in node.input]
    if [node.op_type for node in convs + relus] != ["Conv", "Relu"] or not constants.keys() >= set(convs[0].input[1:]):
        return None
    (conv,), (relu,) = convs, relus
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in conv.attribute}
    filters, *bias = (numpy_helper.to_array(constants[name]) for name in conv.input[1:])
    out_channels, in_channels, _, width = filters.shape
    pads = attributes.get("pads", (0, 0, 0, 0))
    is_dense = {*attributes.get("strides", ()), *attributes.get("dilations", ()), attributes.get("group", 1)} == {1}
    keeps_width = attributes.get("auto_pad", b"NOTSET") == b"NOTSET" and pads[1] + pads[3] == width - 1
    if not (is_dense and keeps_width) or in_channels > MAX_CHANNELS or out_channels > max_out_channels:
        return None

    shifts = range(span)
    wide = np.concatenate([np.pad(filters, ((0, 0), (0, 0), (0, 0), (shift, shifts[-1] - shift))) for shift in shifts])
    replace_parameters(graph, conv, [wide, *(np.tile(values, span) for values in bias)])
    conv.ClearField("attribute")
    conv.attribute.extend([helper.make_attribute("strides", [1, span]), helper.make_attribute("pads", pads)])

    result: str = relu.output[0]
    relu.output[0] = f"{result}_packed"
    unpacking = TO_NHWC, ("Reshape", [0, 0, -1, out_channels]), TO_NCHW
    insert_layout_operations(graph, list(graph.node).index(relu) + 1, relu.output[0], result, unpacking)
    return result
