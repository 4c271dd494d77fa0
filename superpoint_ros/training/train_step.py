"""The step functions of `train` and `compress`: get a batch, compute the loss, and backpropagate."""

from collections.abc import Callable
from functools import lru_cache, partial

import torch
from torch import Tensor, nn

from superpoint_ros.core.profiles import DUSTBIN
from superpoint_ros.models.metadata import ModelMetadata
from superpoint_ros.training.data.distillation_batches import DistillationBatches
from superpoint_ros.training.data.image_pool import ImagePool
from superpoint_ros.training.data.sampler import seed_step
from superpoint_ros.training.data.view_pairs import sample_view_pairs
from superpoint_ros.training.engine.cuda_graph import backpropagate, capture_cuda_graph
from superpoint_ros.training.engine.device import run_mixed_precision
from superpoint_ros.training.engine.loop import TrainStep
from superpoint_ros.training.networks.compact import normalize_images
from superpoint_ros.training.objectives.distillation import Outputs, compute_compression_loss, compute_distillation_loss
from superpoint_ros.training.objectives.self_supervised import compute_blank_image_loss, compute_pair_loss
from superpoint_ros.training.recipe import Recipe
from superpoint_ros.training.teachers import Teacher

REUSE_COUNT = 4  # steps that use each batch
REUSE_WINDOW = 64  # batches over which those steps are spread


def make_train_step(
    network: nn.Module,
    metadata: ModelMetadata,
    recipe: Recipe,
    pool: ImagePool,
    corner_steps: int,
    teacher: Teacher | None = None,
) -> TrainStep:
    """Return the step function of `recipe`. Labels are corners for the first `corner_steps` steps."""

    def compute_loss(self_labeled: bool) -> Tensor:
        pairs = sample_view_pairs(pool, recipe.pairs, recipe.crop, recipe.difficulty, recipe.roll_probability)
        images = pairs.images.flatten(0, 1)
        logits, grids = run_mixed_precision(network, normalize_images(images, metadata))
        if recipe.pair_weight:
            loss = recipe.pair_weight * compute_pair_loss(logits, grids, pairs, self_labeled)
        else:
            loss = compute_blank_image_loss(logits.softmax(1)[:, :DUSTBIN], pairs)
        return loss + compute_distillation_loss((logits, grids), teacher.predict(images)) if teacher else loss

    @lru_cache(maxsize=1)
    def get_phase(self_labeled: bool, _uses_batch_statistics: bool) -> Callable[[], Tensor]:
        return capture_cuda_graph(network, partial(compute_loss, self_labeled))

    def train_step(step: int) -> Tensor:
        pool.load_until(recipe.count_image_groups(step))
        run_step = get_phase(step >= corner_steps, network.training)
        seed_step(recipe.seed, step)
        return run_step()

    return train_step


def make_distillation_step(
    student: nn.Module, metadata: ModelMetadata, teacher: Teacher, batches: DistillationBatches
) -> TrainStep:
    """Return the step function of `compress`. Batches are reused, because the teacher dominates the cost."""
    device = next(student.parameters()).device

    @lru_cache(maxsize=2 * REUSE_WINDOW)
    def get_teacher_batch(index: int) -> tuple[Tensor, Outputs]:
        images = torch.from_numpy(batches.get_batch(index)).to(device)
        return normalize_images(images, metadata), teacher.predict(images)

    def train_step(step: int) -> Tensor:
        newest_index, reuse_index = divmod(step, REUSE_COUNT)
        batch_index = max(newest_index - reuse_index * REUSE_WINDOW // REUSE_COUNT, newest_index // 2)
        images, teacher_outputs = get_teacher_batch(batch_index)
        return backpropagate(student, compute_compression_loss(student(images), teacher_outputs))

    return train_step
