"""Descriptions of the compact networks. networks/compact.py builds them."""

from collections.abc import Sequence
from dataclasses import dataclass

from superpoint_ros.core.profiles import CELL


@dataclass(frozen=True)
class Conv:
    """Convolution, batch norm and ReLU. A strided layer takes an even kernel, which centers outputs on their cells."""

    width: int
    kernel_size: int = 3
    stride: int = 1


@dataclass(frozen=True)
class Depthwise:
    """A linear depthwise 3×3 convolution."""


@dataclass(frozen=True)
class Skip:
    """A residual block (He et al., CVPR 2016): `layers`, then a linear projection that is added to the input."""

    layers: tuple["Layer", ...]
    kernel_size: int = 1


@dataclass(frozen=True)
class Context:
    """`layers` at half the resolution, projected to the input's width, upsampled and added to the input."""

    layers: tuple["Layer", ...]
    pixel_shuffle: bool = False  # upsample by a sub-pixel convolution (Shi et al., CVPR 2016), not by repetition


Layer = Conv | Depthwise | Skip | Context


@dataclass(frozen=True)
class Architecture:
    """A network with SuperPoint's two outputs. Each head ends in a linear 1×1 convolution that is not listed."""

    fine: tuple[tuple[Layer, ...], ...]  # stages that end at stride 8
    context: Context
    neck: tuple[Layer, ...] = ()
    detector: tuple[Layer, ...] = ()
    descriptor: tuple[Layer, ...] = ()

    @property
    def size_multiple(self) -> int:
        """The stride of the coarsest level, in pixels."""
        return CELL << _count_levels(self.context)


def _count_levels(context: Context) -> int:
    return 1 + sum(_count_levels(layer) for layer in context.layers if isinstance(layer, Context))


def make_context(width: int, *layers: Layer, pixel_shuffle: bool = False) -> Context:
    """A context level that downsamples to `width` channels and then applies `layers`."""
    return Context((Conv(width, 2, 2), *layers), pixel_shuffle)


def make_plain_architecture(widths: Sequence[int], depths: Sequence[int], head_factor: int) -> Architecture:
    """Dense 3×3 layers only: `depths` of them with `widths` channels at strides 4, 8, 16 and so on."""
    stages = [(Conv(width),) * depth for width, depth in zip(widths, depths, strict=True)]
    contexts: tuple[Context, ...] = ()
    for width, stage in zip(widths[:1:-1], stages[:1:-1], strict=True):
        contexts = (make_context(width, *stage, *contexts),)
    return Architecture(
        fine=((Conv(widths[0], 8, 4), *stages[0]), (Conv(widths[1], 4, 2), *stages[1])),
        context=contexts[0],
        detector=(Conv(widths[1], 1),),
        descriptor=(Depthwise(), Conv(widths[1] * head_factor, 1)),  # the first smooths the upsampled context
    )


def make_basic_block(width: int) -> Skip:
    """ResNet's block of two 3×3 convolutions, for an input of `width` channels."""
    return Skip((Conv(width),), kernel_size=3)


def make_inverted_block(hidden_width: int) -> Skip:
    """A depthwise convolution and an inverted bottleneck, as in ConvNeXt (Liu et al., CVPR 2022)."""
    return Skip((Depthwise(), Conv(hidden_width, 1)))


def make_student_context(widths: tuple[int, int]) -> Context:
    """Inverted blocks with `widths` channels at strides 16 and 32."""
    fine_block, coarse_block = (make_inverted_block(2 * width) for width in widths)
    coarse_level = make_context(widths[1], coarse_block, coarse_block, pixel_shuffle=True)
    return make_context(widths[0], fine_block, coarse_level, fine_block, pixel_shuffle=True)


ARCHITECTURES = {
    "tiny-v3": Architecture(
        fine=((Conv(16, 8, 4), Conv(48, 4, 2)),),
        context=make_student_context((64, 128)),
        neck=(Depthwise(), Conv(64, 1)),
        detector=(Conv(48, 1),),
        descriptor=(Conv(64, 1),),
    ),
    "base-v3": Architecture(
        fine=((Conv(32, 8, 4), Conv(64, 4, 2), make_inverted_block(128)),),
        context=make_student_context((96, 160)),
        neck=(make_inverted_block(128),),
        detector=(Conv(64, 1),),
        descriptor=(Conv(128, 1),),
    ),
    "large-v3": Architecture(
        fine=(
            (Conv(32, 4, 2),),
            (Conv(64, 4, 2), make_basic_block(64)),
            (Conv(128, 4, 2), make_basic_block(128), make_basic_block(128)),
        ),
        context=make_context(
            160,
            make_basic_block(160),
            make_basic_block(160),
            make_context(192, make_basic_block(192)),
            make_basic_block(160),
        ),
        neck=(make_basic_block(128),),
        detector=(Conv(192, 1),),
        descriptor=(Conv(256, 1),),
    ),
}
