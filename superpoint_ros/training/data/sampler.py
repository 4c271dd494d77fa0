"""Random sampling on the device that uses the values, as CUDA graph capture requires."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

TRUNCATION_STDS = 2.5


def seed_step(seed: int, step: int) -> None:
    """Seed PyTorch from `seed` and `step` alone, so that a resumed run draws the same batches."""
    torch.manual_seed(int(np.random.default_rng([seed, step]).integers(2**63)))


@dataclass(frozen=True)
class RandomSampler:
    """Each method draws a tensor of `shape` from PyTorch's default generator for `device`."""

    shape: tuple[int, ...]
    device: torch.device

    def sample_uniform(self, low: float = 0, high: float = 1) -> Tensor:
        return torch.empty(self.shape, device=self.device).uniform_(low, high)

    def sample_normal(self, std: float = 1) -> Tensor:
        """Zero-mean samples, clamped to TRUNCATION_STDS times `std`."""
        values = torch.empty(self.shape, device=self.device).normal_(0, std)
        return values.clamp(-TRUNCATION_STDS * std, TRUNCATION_STDS * std)

    def sample_exponential(self, mean: float, max_value: float) -> Tensor:
        return torch.empty(self.shape, device=self.device).exponential_(1 / mean).clamp(max=max_value)

    def sample_bernoulli(self, probability: float) -> Tensor:
        return self.sample_uniform() < probability
