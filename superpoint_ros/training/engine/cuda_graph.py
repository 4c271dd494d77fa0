"""Backpropagation, replayed as a CUDA graph on a GPU."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

WARMUP_ITERATIONS = 2  # libraries choose algorithms and allocate workspaces, which they may not do during capture


def backpropagate(network: nn.Module, loss: Tensor) -> Tensor:
    """Replace the gradients of `network` with those of `loss`, and return the detached loss."""
    network.zero_grad()
    loss.backward()
    return loss.detach()


def capture_cuda_graph(network: nn.Module, compute_loss: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Return a function that calls `compute_loss` and backpropagates its result through `network`.

    Python cannot launch a step's thousand small kernels as fast as a GPU runs them. On a GPU, `compute_loss` therefore
    runs only during this call, and the returned function replays its kernels with new random numbers.
    """

    def run_step() -> Tensor:
        return backpropagate(network, compute_loss())

    if not next(network.parameters()).is_cuda:
        return run_step
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARMUP_ITERATIONS):
            run_step()
    with torch.cuda.graph(graph, stream=stream):
        loss = run_step()

    def replay_step() -> Tensor:
        graph.replay()
        return loss

    return replay_step
