"""Inspection of ONNX graphs. Needs the onnx package."""

from pathlib import Path

from superpoint_ros.errors import ModelError, require_extra

with require_extra("models"):
    import onnx

OPSET, IR_VERSION = 18, 8  # old enough for the ONNX Runtime builds found on Jetsons
RESHAPE_OPERATORS = {"Transpose", "Identity", "Reshape"}
SCALE_INPUT = {"QuantizeLinear": 1, "QLinearConv": 6}  # the zero point follows it


def read_output_quantization(path: Path, output: str) -> tuple[float, int]:
    """Return the scale and zero point of the 8-bit `output`, from the operator that produces it."""
    graph = onnx.load(path).graph
    producers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    node = producers[output]
    while node.op_type in RESHAPE_OPERATORS and node.input[0] in producers:
        node = producers[node.input[0]]
    if node.op_type in SCALE_INPUT:
        values = [constants.get(name) for name in node.input[SCALE_INPUT[node.op_type] :][:2]]
        numbers = [value.item() for value in values if value is not None and value.size == 1]
        if len(numbers) == len(values):
            return float(numbers[0]), int(numbers[1]) if len(numbers) == 2 else 0
    raise ModelError(f"{path}: the 8-bit output '{output}' has no single, constant scale")
