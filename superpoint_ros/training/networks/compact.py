"""The bundled models' network: SuperPoint's two outputs (DeTone et al., 2018) from a fraction of its arithmetic."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from superpoint_ros.core.profiles import DUSTBIN, LOGIT_CHANNELS
from superpoint_ros.models.metadata import ModelMetadata
from superpoint_ros.training.architectures import Architecture, Context, Conv, Depthwise, Layer, Skip

INPUT_SCALE, INPUT_ZERO_POINT = 1 / 64, 128
INITIAL_RESIDUAL_GAIN = 0.3
INITIAL_DUSTBIN_LOGIT = 5  # most cells hold no keypoint


class Residual(nn.Sequential):
    """Adds the output of its layers to their input."""

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)  # type: ignore[no-untyped-call]


def _build_conv(in_channels: int, layer: Conv) -> nn.Sequential:
    padding = (layer.kernel_size - layer.stride) // 2
    convolution = nn.Conv2d(in_channels, layer.width, layer.kernel_size, layer.stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(layer.width, momentum=0.02), nn.ReLU(inplace=True))


def _build_projection(in_channels: int, layer: Conv) -> nn.Sequential:
    """The linear last layer of a residual branch."""
    convolution, norm, _ = _build_conv(in_channels, layer)
    nn.init.constant_(norm.get_parameter("weight"), INITIAL_RESIDUAL_GAIN)
    return nn.Sequential(convolution, norm)


def _build_layers(channels: int, layers: Sequence[Layer]) -> tuple[list[nn.Module], int]:
    """Return the modules for an input of `channels`, and the number of output channels."""
    modules: list[nn.Module] = []
    for layer in layers:
        match layer:
            case Conv():
                modules.append(_build_conv(channels, layer))
                channels = layer.width
            case Depthwise():
                modules.append(nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False))
            case Skip():
                branch, branch_channels = _build_layers(channels, layer.layers)
                modules.append(Residual(*branch, _build_projection(branch_channels, Conv(channels, layer.kernel_size))))
            case Context(pixel_shuffle=True):
                branch, branch_channels = _build_layers(channels, layer.layers)
                projection = _build_projection(branch_channels, Conv(4 * channels, 1))
                modules.append(Residual(*branch, projection, nn.PixelShuffle(2)))
            case Context():
                branch, _ = _build_layers(channels, (*layer.layers, Conv(channels, 1)))
                modules.append(Residual(*branch, nn.Upsample(scale_factor=2)))
    return modules, channels


def _build_head(channels: int, layers: Sequence[Layer], out_channels: int) -> nn.Sequential:
    modules, channels = _build_layers(channels, layers)
    return nn.Sequential(*modules, nn.Conv2d(channels, out_channels, 1))


def get_convolutions(network: nn.Module) -> dict[str, nn.Conv2d]:
    """Return the convolutions of `network` by module name, in execution order."""
    return {name: module for name, module in network.named_modules() if isinstance(module, nn.Conv2d)}


class CompactSuperPoint(nn.Module):
    """Maps [N, 1, H, W] normalized images to [N, 65, H/8, W/8] logits and [N, descriptor_size, H/8, W/8] grids."""

    def __init__(self, architecture: Architecture, descriptor_size: int) -> None:
        super().__init__()
        self.size_multiple = architecture.size_multiple
        self.fine, channels = nn.Sequential(), 1
        for stage in architecture.fine:
            modules, channels = _build_layers(channels, stage)
            self.fine.append(nn.Sequential(*modules))
        (self.context,), _ = _build_layers(channels, (architecture.context,))
        modules, channels = _build_layers(channels, architecture.neck)
        self.neck = nn.Sequential(*modules)
        self.detector = _build_head(channels, architecture.detector, LOGIT_CHANNELS)
        self.descriptor = _build_head(channels, architecture.descriptor, descriptor_size)
        with torch.no_grad():
            first_filters = self.get_parameter("fine.0.0.0.weight")
            first_filters.sub_(first_filters.mean((2, 3), keepdim=True))  # initially invariant to brightness
            self.detector[-1].get_parameter("bias")[DUSTBIN] = INITIAL_DUSTBIN_LOGIT

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.neck(self.context(self.fine(images)))
        return self.detector(features), self.descriptor(features)

    def update_metadata(self, metadata: ModelMetadata) -> ModelMetadata:
        """Return `metadata` with this network's input requirements."""
        return replace(
            metadata, input_scale=INPUT_SCALE, input_zero_point=INPUT_ZERO_POINT, size_multiple=self.size_multiple
        )

    def load_exported(self, convolutions: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Load (filters, bias) pairs from a model file. Export folded the batch norms, so they are removed here."""
        for convolution, (filters, bias) in zip(get_convolutions(self).values(), convolutions, strict=True):
            convolution.weight, convolution.bias = nn.Parameter(filters), nn.Parameter(bias)
        for name, module in list(self.named_modules()):
            if isinstance(module, nn.BatchNorm2d):
                self.set_submodule(name, nn.Identity())


def normalize_images(images: Tensor, metadata: ModelMetadata) -> Tensor:
    """Convert [N, H, W] gray levels to the [N, 1, H, W] input of a float network with `metadata`."""
    scaled = (images[:, None].float() - metadata.input_zero_point) * metadata.input_scale
    return scaled.contiguous(memory_format=torch.channels_last)
