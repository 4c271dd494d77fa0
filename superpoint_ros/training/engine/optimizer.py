"""Muon (Jordan et al., 2024) for convolutions. PyTorch's takes only matrices, and uses bfloat16 even when emulated."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from superpoint_ros.training.engine.device import has_bfloat16

MOMENTUM = 0.95
WEIGHT_DECAY = 0.02


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring every singular value of [N, rows, columns] `matrices` near 1, by quintic Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    matrices = matrices.bfloat16() if has_bfloat16(matrices.device) else matrices
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices.float()


class Muon(torch.optim.Optimizer):
    """Updates filters of equal shape as one batch, which saves kernel launches."""

    def __init__(self, filters: Iterable[nn.Parameter], lr: float) -> None:
        super().__init__(filters, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape = defaultdict(list)
        for weight in group["params"]:
            by_shape[weight.shape].append(weight)
        for shape, weights in by_shape.items():
            gradients = torch.stack([weight.grad for weight in weights]).flatten(2)
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(gradients[0])
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients.unbind(), 1 - MOMENTUM)
            updates = orthogonalize(gradients.lerp(torch.stack(momenta), MOMENTUM))
            torch._foreach_mul_(weights, 1 - group["lr"] * WEIGHT_DECAY)
            torch._foreach_sub_(weights, updates.reshape(-1, *shape).unbind(), alpha=group["lr"])


def make_optimizers(network: nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    """Return Muon for the hidden layers' filters, and Adam at a third of `learning_rate` for the other parameters."""
    hidden = (m for m in network.modules() if isinstance(m, nn.Conv2d) and (m.bias is None or m.kernel_size[0] > 1))
    filters = {parameter for module in hidden for parameter in module.parameters() if parameter.ndim == 4}
    return [
        Muon([parameter for parameter in network.parameters() if parameter in filters], learning_rate),
        torch.optim.Adam(
            [parameter for parameter in network.parameters() if parameter not in filters], learning_rate / 3
        ),
    ]
