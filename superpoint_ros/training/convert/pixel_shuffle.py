"""An exact rewrite of sub-pixel convolutions. In HWC order a pixel shuffle only copies whole rows of channels."""

import onnx
from onnx import helper, numpy_helper

from superpoint_ros.training.convert.graph_editing import TO_NCHW, TO_NHWC, insert_layout_operations, replace_parameters

PIXEL_SHUFFLE_ATTRIBUTES = {"blocksize": 2, "mode": b"CRD"}


def replace_pixel_shuffles(graph: onnx.GraphProto) -> None:
    """Rewrite each 2× pixel shuffle that follows a convolution in a float `graph` with a batch size of 1."""
    if graph.input[0].type.tensor_type.shape.dim[0].dim_value != 1:
        return
    for shuffle in [node for node in graph.node if node.op_type == "DepthToSpace"]:
        constants = {tensor.name: tensor for tensor in graph.initializer}
        conv = next(node for node in graph.node if shuffle.input[0] in node.output)
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in shuffle.attribute}
        if conv.op_type != "Conv" or attributes != PIXEL_SHUFFLE_ATTRIBUTES or set(conv.input[1:]) - constants.keys():
            continue
        arrays = [numpy_helper.to_array(constants[name]) for name in conv.input[1:]]
        channels = len(arrays[0]) // 4
        replace_parameters(graph, conv, [a.reshape(channels, 4, -1).swapaxes(0, 1).reshape(a.shape) for a in arrays])
        operations = (
            TO_NHWC,
            ("Reshape", [0, 0, 0, 2, 2 * channels]),
            ("Transpose", [1, 3, 2, 0, 4]),  # keeps the width at axis 2, where the next Reshape can copy it
            ("Reshape", [1, -1, 0, 2 * channels]),
            ("Reshape", [0, 0, -1, channels]),
            TO_NCHW,
        )
        insert_layout_operations(graph, list(graph.node).index(shuffle), conv.output[0], shuffle.output[0], operations)
        graph.node.remove(shuffle)
