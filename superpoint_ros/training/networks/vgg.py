"""The original SuperPoint architecture (DeTone et al., CVPR Workshops 2018), at any widths."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

TRUNK = range(8)
DETECTOR, DESCRIPTOR = (8, 9), (10, 11)
LAYER_COUNT = 12
HIDDEN = (*TRUNK, DETECTOR[0], DESCRIPTOR[0])  # the layers whose widths are free
POOLED = (1, 3, 5)
INPUT_LAYERS = (None, 0, 1, 2, 3, 4, 5, 6, 7, 8, 7, 10)  # the layer whose output each layer reads


@dataclass(frozen=True)
class Weights:
    """One layer's parameters. `norm` is the scale and shift of a batch norm after the ReLU."""

    filters: Tensor
    bias: Tensor
    norm: tuple[Tensor, Tensor] | None = None


def _build_convolution(filters: Tensor, bias: Tensor, groups: int = 1) -> nn.Conv2d:
    out_channels, in_channels, kernel_size, _ = filters.shape
    convolution = nn.Conv2d(in_channels * groups, out_channels, kernel_size, padding=kernel_size // 2, groups=groups)
    convolution.load_state_dict({"weight": filters, "bias": bias})
    return convolution


class Layer(nn.Module):
    """A convolution and its activation. The batch norm is a depthwise convolution, which has an INT8 form."""

    def __init__(self, index: int, weights: Weights) -> None:
        super().__init__()
        self.hidden, self.pooled = index in HIDDEN, index in POOLED
        self.conv = _build_convolution(weights.filters, weights.bias)
        self.norm = None
        if weights.norm:
            self.norm = _build_convolution(
                weights.norm[0].reshape(-1, 1, 1, 1), weights.norm[1], groups=len(weights.bias)
            )

    def get_weights(self) -> Weights:
        """Return this layer's parameters."""
        state = self.state_dict()
        norm = (state["norm.weight"].flatten(), state["norm.bias"]) if self.norm else None
        return Weights(state["conv.weight"], state["conv.bias"], norm)

    def apply_activation(self, response: Tensor) -> Tensor:
        """Apply the ReLU, batch norm and pooling that this layer has to its convolution's `response`."""
        result = torch.relu(response) if self.hidden else response
        result = self.norm(result) if self.norm else result
        return functional.max_pool2d(result, 2) if self.pooled else result

    def forward(self, values: Tensor) -> Tensor:
        return self.apply_activation(self.conv(values))


class Vgg(nn.Module):
    """Maps [N, 1, H, W] images to logits and descriptor grids. `weights` lists the trunk, detector and descriptor."""

    def __init__(self, weights: list[Weights]) -> None:
        super().__init__()
        self.layers = [Layer(index, layer) for index, layer in enumerate(weights)]
        for index, layer in enumerate(self.layers):
            self.add_module(f"layer{index}", layer)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(self.layers[index].conv.out_channels for index in HIDDEN)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        for index in TRUNK:
            images = self.layers[index](images)
        logits, descriptors = (self.layers[last](self.layers[first](images)) for first, last in (DETECTOR, DESCRIPTOR))
        return logits, descriptors
