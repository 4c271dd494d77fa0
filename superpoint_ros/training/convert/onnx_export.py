"""Export of a PyTorch network as a float ONNX model."""

import contextlib
import hashlib
import io
import logging
import warnings
from collections.abc import Iterator

import onnx
import torch
from torch import nn

from superpoint_ros.models.metadata import METADATA_KEY, ModelMetadata
from superpoint_ros.models.onnx_graph import IR_VERSION, OPSET

INPUT, LOGITS, DESCRIPTORS = "image", "logits", "descriptors"


@contextlib.contextmanager
def suppress_output() -> Iterator[None]:
    """The exporter and the quantizer print progress, and advice that does not apply here."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def hash_weights(network: nn.Module) -> str:
    """Return 12 hexadecimal digits that identify the weights of `network`."""
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:12]


def set_model_metadata(model: onnx.ModelProto, metadata: ModelMetadata) -> onnx.ModelProto:
    """Store `metadata` in `model`, and return `model`."""
    onnx.helper.set_model_props(model, {METADATA_KEY: metadata.to_json()})
    return model


def export_float(network: nn.Module, metadata: ModelMetadata) -> onnx.ModelProto:
    """Move `network` to the CPU, and export it for any input size that is a multiple of `metadata.size_multiple`."""
    multiple = metadata.size_multiple
    sizes = {2: multiple * torch.export.Dim("rows"), 3: multiple * torch.export.Dim("columns")}
    with suppress_output():
        program = torch.onnx.export(
            network.cpu().eval(),
            (torch.zeros(1, 1, 4 * multiple, 6 * multiple),),
            input_names=[INPUT],
            output_names=[LOGITS, DESCRIPTORS],
            dynamic_shapes=[sizes],
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    model.ir_version = IR_VERSION
    graph = model.graph
    graph.ClearField("value_info")
    # The exporter's annotations hold stack traces, which include local paths.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    return set_model_metadata(model, metadata)
