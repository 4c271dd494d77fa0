"""The training loop of both `train` and `compress`."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from superpoint_ros.errors import SuperPointError
from superpoint_ros.training.engine.checkpoint import Checkpoint, Stateful
from superpoint_ros.training.engine.optimizer import make_optimizers

CHECKPOINT_INTERVAL_SECONDS = 10
WARMUP_STEPS = 50
DECAY_FRACTION = 0.7  # the last part of the run, over which the learning rate falls linearly to zero

TrainStep = Callable[[int], Tensor]  # takes the step index, leaves gradients in the network, and returns the loss
ProgressCallback = Callable[[float, float], None]  # takes the completed fraction of the run, and the loss


@dataclass(frozen=True)
class Schedule:
    """A run ends after `steps` or `seconds`, whichever comes first."""

    learning_rate: float
    steps: float = math.inf
    seconds: float = math.inf
    # Fraction of the run after which batch norm uses its running statistics, as it does at inference.
    batch_statistics_fraction: float = 0.7

    def get_progress(self, step: int, seconds: float) -> float:
        """Return the completed fraction of the run."""
        return min(max(step / self.steps, seconds / self.seconds), 1)


def fit(
    network: nn.Module, train_step: TrainStep, schedule: Schedule, checkpoint: Checkpoint, on_step: ProgressCallback
) -> int:
    """Optimize `network` by `train_step`, resuming from `checkpoint` if it exists. Return the total step count."""
    optimizers = make_optimizers(network, schedule.learning_rate)
    parts: list[Stateful] = [network, *optimizers]
    step, seconds = checkpoint.restore(parts)
    start_time, saved_seconds = time.monotonic() - seconds, seconds
    while (progress := schedule.get_progress(step, seconds)) < 1:
        if network.training != (use_batch_statistics := progress < schedule.batch_statistics_fraction):
            network.train(use_batch_statistics)
        loss = train_step(step)
        rate_factor = min((step + 1) / WARMUP_STEPS, 1, (1 - progress) / DECAY_FRACTION)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * rate_factor
            optimizer.step()
        if not math.isfinite(loss_value := loss.item()):  # this synchronizes with a GPU, so it follows all launches
            raise SuperPointError(f"the loss is {loss_value} at step {step}")
        step, seconds = step + 1, time.monotonic() - start_time
        if seconds >= saved_seconds + CHECKPOINT_INTERVAL_SECONDS or schedule.get_progress(step, seconds) == 1:
            checkpoint.save(parts, step, seconds)
            saved_seconds = seconds
        on_step(schedule.get_progress(step, seconds), loss_value)
    network.eval()
    return step
