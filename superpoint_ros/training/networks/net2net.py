"""Net2Net initialization (Chen et al., ICLR 2016): a larger network starts with a trained, smaller one's function."""

import torch
from torch import Tensor, nn

from superpoint_ros.training.networks.compact import CompactSuperPoint, get_convolutions

NEW_CONTEXT_GAIN = 0.02  # a level that the parent lacks starts with a negligible output


@torch.no_grad()
def initialize_from_parent(network: CompactSuperPoint, parent: CompactSuperPoint, sample: Tensor) -> None:
    """Copy each `parent` convolution into the leading output channels of `network`.

    Their weights on the added input channels are zero, so that the outputs are preserved. Both networks have the plain
    architecture; `parent` has folded batch norms and one context level fewer. `sample` is a batch of training input.
    """
    source_layers, statistics = get_convolutions(parent), {}
    for source in source_layers.values():
        source.register_forward_hook(
            lambda layer, _, output: statistics.update({layer: torch.std_mean(output, (0, 2, 3))})
        )
    parent(sample)

    *_, new_level, _projection, _upsample = network.context.children()
    *_, new_projection, _upsample = new_level.children()
    new_projection.get_parameter("1.weight").fill_(NEW_CONTEXT_GAIN)
    target_layers = {
        name: layer for name, layer in get_convolutions(network).items() if layer not in new_level.modules()
    }
    for source, (name, target) in zip(source_layers.values(), target_layers.items(), strict=True):
        filters = source.weight
        out_channels, in_channels = filters.shape[:2]
        if target.bias is not None:
            target.bias.copy_(source.get_parameter("bias"))
        elif target.groups == 1:  # a batch norm follows, which takes over the scale and the bias
            filters = nn.functional.normalize(filters, dim=(1, 2, 3))
            gain, shift = network.get_submodule(f"{name.rpartition('.')[0]}.1").parameters()
            gain[:out_channels], shift[:out_channels] = statistics[source]
        target.weight[:out_channels] = 0
        target.weight[:out_channels, :in_channels] = filters
