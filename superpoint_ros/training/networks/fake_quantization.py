"""Quantization-aware training of filters, with the straight-through estimator (Bengio et al., 2013)."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.utils import parametrize

from superpoint_ros.training.networks.compact import get_convolutions

WEIGHT_LEVELS = 64  # on each side of zero, as in ONNX Runtime's reduced range


class _FakeQuantize(nn.Module):
    def forward(self, filters: Tensor) -> Tensor:
        scale = filters.detach().abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / WEIGHT_LEVELS
        return filters + ((filters / scale).round() * scale - filters).detach()


@contextmanager
def fake_quantize_weights(network: nn.Module) -> Iterator[None]:
    """Round the filters of `network` to 7 bits inside the context, and keep the rounded values afterwards."""
    convolutions = get_convolutions(network).values()
    for convolution in convolutions:
        parametrize.register_parametrization(convolution, "weight", _FakeQuantize())
    yield
    for convolution in convolutions:
        parametrize.remove_parametrizations(convolution, "weight")
