"""Helpers for rewriting ONNX graphs."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

TO_NHWC, TO_NCHW = ("Transpose", [0, 2, 3, 1]), ("Transpose", [0, 3, 1, 2])


def insert_layout_operations(
    graph: onnx.GraphProto, index: int, source: str, target: str, operations: Sequence[tuple[str, Sequence[int]]]
) -> None:
    """Insert a chain of ("Transpose", permutation) and ("Reshape", shape) `operations` from `source` to `target`.

    `index` is the position of the first new node in `graph`.
    """
    for offset, (operator, values) in enumerate(operations):
        output = target if offset == len(operations) - 1 else f"{target}_layout_{offset}"
        if operator == "Transpose":
            node = helper.make_node(operator, [source], [output], perm=values)
        else:
            graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), f"{output}_shape"))
            node = helper.make_node(operator, [source, f"{output}_shape"], [output])
        graph.node.insert(index + offset, node)
        source = output


def replace_parameters(graph: onnx.GraphProto, conv: onnx.NodeProto, arrays: Sequence[np.ndarray]) -> None:
    """Give `conv` the filters and bias in `arrays`. Exporters merge equal constants, so the old ones may be shared."""
    for slot, array in enumerate(arrays, start=1):
        old_name, conv.input[slot] = conv.input[slot], f"{conv.output[0]}_parameter_{slot}"
        if not any(old_name in node.input for node in graph.node):
            graph.initializer.remove(next(tensor for tensor in graph.initializer if tensor.name == old_name))
        graph.initializer.append(numpy_helper.from_array(array, conv.input[slot]))
