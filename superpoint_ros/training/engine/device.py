"""The training device and its arithmetic."""

import torch
from torch import Tensor, nn


def select_device() -> torch.device:
    """Return the GPU where PyTorch has one, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def move_to_device(network: nn.Module) -> None:
    """Move `network` to the training device, in channels-last memory."""
    torch.backends.cudnn.benchmark = True  # every batch has the same shape
    network.to(select_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` has native bfloat16 arithmetic. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def run_mixed_precision(network: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the float32 logits and descriptor grids of `network`, computed in bfloat16 where that is faster."""
    with torch.autocast(images.device.type, torch.bfloat16, enabled=has_bfloat16(images.device), cache_enabled=False):
        outputs = network(images)
    logits, grids = (output.to(torch.float32, memory_format=torch.contiguous_format) for output in outputs)
    return logits, grids
