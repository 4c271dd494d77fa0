"""The rewrites that speed up INT8 models must not change their outputs."""

import numpy as np
import pytest

pytest.importorskip("torch", reason="needs the train extra")
import torch

from superpoint_ros.models.metadata import ModelMetadata
from superpoint_ros.models.profiling import load_model_proto
from superpoint_ros.training.architectures import Architecture, Conv, make_context
from superpoint_ros.training.convert import quantization
from superpoint_ros.training.convert.conv_packing import pack_thin_convolutions
from superpoint_ros.training.convert.onnx_export import export_float
from superpoint_ros.training.convert.pixel_shuffle import replace_pixel_shuffles
from superpoint_ros.training.networks.compact import CompactSuperPoint


def export_untrained_network(*stem):
    """Its biases are equal, so the exporter shares them between layers."""
    torch.manual_seed(0)
    network = CompactSuperPoint(Architecture((stem,), make_context(8, pixel_shuffle=True)), 8)
    return export_float(network, network.update_metadata(ModelMetadata("untrained")))


def test_packing_and_pixel_shuffle_rewrites_change_no_output(frames):
    model = export_untrained_network(Conv(8), Conv(8), Conv(8, 8, 8))
    expected = load_model_proto(model)(frames[0])
    pack_thin_convolutions(model.graph, "image", 16)
    replace_pixel_shuffles(model.graph)
    operators = [node.op_type for node in model.graph.node]
    assert (operators.count("Reshape"), operators.count("DepthToSpace")) == (5, 0)
    for actual_tensor, expected_tensor in zip(load_model_proto(model)(frames[0]), expected, strict=True):
        np.testing.assert_allclose(actual_tensor, expected_tensor, atol=1e-4)


@pytest.mark.parametrize("stem", [(Conv(16, 8, 4), Conv(16, 2, 2)), (Conv(16, 12, 8),)])
def test_space_to_depth_changes_no_output(frames, monkeypatch, stem):
    quantizer = quantization.Quantizer(export_untrained_network(*stem), np.array(frames[:1]))
    rewritten = quantizer.quantize()
    monkeypatch.setattr(quantization, "apply_space_to_depth", lambda *_: None)
    original = quantizer.quantize()
    assert [model.graph.node[0].op_type == "Pad" for model in (rewritten, original)] == [True, False]
    for actual, expected in zip(*(load_model_proto(model)(frames[1]) for model in (rewritten, original)), strict=True):
        np.testing.assert_array_equal(actual, expected)
