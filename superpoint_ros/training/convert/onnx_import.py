"""Rebuilds the network of an ONNX file as a Vgg."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx
import torch
from torch import Tensor

from superpoint_ros.core.profiles import LOGIT_CHANNELS
from superpoint_ros.models.model import Model
from superpoint_ros.training.networks.compact import normalize_images
from superpoint_ros.training.networks.vgg import DETECTOR, LAYER_COUNT, Vgg, Weights


def read_convolutions(model: Model) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the filters and bias of each convolution in a float ONNX file, in the graph's order."""
    graph = onnx.load(model.path).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in (node for node in graph.node if node.op_type == "Conv"):
        filters, *optional_bias = (
            torch.tensor(onnx.numpy_helper.to_array(constants[name])).float() for name in node.input[1:]
        )
        yield filters, optional_bias[0] if optional_bias else torch.zeros(len(filters))


def import_vgg(model: Model) -> Vgg | None:
    """Return the network in an ONNX file, if rebuilding it as a Vgg reproduces the file's outputs."""
    layers: list[Weights] = []
    try:
        for filters, bias in read_convolutions(model):
            if filters.shape[1:] == (1, 1, 1):
                layers[-1] = replace(layers[-1], norm=(filters.flatten(), bias))
            else:
                layers.append(Weights(filters, bias))
        if len(layers) != LAYER_COUNT:
            return None
        if len(layers[DETECTOR[1]].bias) != LOGIT_CHANNELS:
            layers[8:] = layers[10:] + layers[8:10]
        network = Vgg(layers)
        test_image = np.random.default_rng(0).integers(0, 256, (model.fixed_size or (64, 64))[::-1], np.uint8)
        with torch.no_grad():
            actual = [
                t[0].permute(1, 2, 0)
                for t in network(normalize_images(torch.from_numpy(test_image[None]), model.metadata))
            ]
        expected = [torch.from_numpy(tensor) for tensor in model.run_dequantized(test_image)]
        is_equivalent = (
            torch.allclose(actual[0], expected[0], atol=0.05)
            and torch.cosine_similarity(actual[1], expected[1], -1).min() > 0.999
        )
    except (KeyError, IndexError, RuntimeError, ValueError):
        return None
    return network if is_equivalent else None
