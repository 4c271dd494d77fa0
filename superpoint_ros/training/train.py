"""From a recipe to a trained float model and its INT8 form."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import onnx
import torch

from superpoint_ros.errors import SettingError
from superpoint_ros.images import GrayImage
from superpoint_ros.models.metadata import ModelMetadata
from superpoint_ros.models.registry import ALIASES
from superpoint_ros.training.convert.onnx_export import export_float, hash_weights
from superpoint_ros.training.convert.quantization import Quantizer
from superpoint_ros.training.data.image_pool import ImagePool
from superpoint_ros.training.data.photometric import CONTRAST_GAIN
from superpoint_ros.training.data.source_images import hash_frames
from superpoint_ros.training.data.view_pairs import sample_single_views
from superpoint_ros.training.engine.checkpoint import Checkpoint, load_run_config
from superpoint_ros.training.engine.device import move_to_device, select_device
from superpoint_ros.training.engine.loop import ProgressCallback, Schedule, fit
from superpoint_ros.training.networks.compact import CompactSuperPoint, normalize_images
from superpoint_ros.training.networks.net2net import initialize_from_parent
from superpoint_ros.training.recipe import RECIPES, Recipe
from superpoint_ros.training.teachers import BundledTeacher, load_bundled_network, load_float_model
from superpoint_ros.training.train_step import make_train_step

CALIBRATION_GROUP_COUNT, CALIBRATION_VIEW_COUNT = 16, 96
BASE_METADATA = ModelMetadata(
    "", "Apache-2.0", contrast_gain=CONTRAST_GAIN, descriptor_grid="centred", nms_refinement_rounds=0
)


def resolve_recipe_and_weights(model: str | None, checkpoint_path: Path, fine_tuning: bool) -> tuple[Recipe, str]:
    """Return the recipe for `model` and, when `fine_tuning`, the name of the bundled model to start from.

    Without a `model`, a run that has a checkpoint continues as it began.
    """
    run_config = {} if model else load_run_config(checkpoint_path)
    name = model or "default"
    name = ALIASES.get(name, name)
    if name not in RECIPES:
        raise SettingError(f"there is no recipe for '{model}', only for {', '.join([*ALIASES, *RECIPES])}")
    if "steps" not in run_config:
        return (RECIPES[name].adapt_for_fine_tuning(), name) if fine_tuning else (RECIPES[name], "")
    recipe = Recipe.from_run_config(run_config)
    names = (other for other in RECIPES if RECIPES[other].get_architecture() == recipe.get_architecture())
    return recipe, next(names, name) if fine_tuning else ""


def _make_checkpoint(path: Path, recipe: Recipe, start_model: str, frames: Sequence[GrayImage]) -> Checkpoint:
    run_config = asdict(recipe)
    if start_model:
        run_config |= {"start": load_float_model(start_model).metadata.descriptor_space, "frames": hash_frames(frames)}
    return Checkpoint(path, run_config, defaults=asdict(Recipe()))


def sample_calibration_views(recipe: Recipe, frames: Sequence[GrayImage] = ()) -> GrayImage:
    """Return [N, crop, crop] views of the first source images of `recipe`."""
    group_count = min(recipe.count_image_groups(recipe.steps), CALIBRATION_GROUP_COUNT)
    view_count = CALIBRATION_VIEW_COUNT * group_count // CALIBRATION_GROUP_COUNT
    return sample_single_views(
        ImagePool.load_all(recipe.seed, group_count, frames), view_count, recipe.crop, recipe.seed
    )


def export_models(
    network: CompactSuperPoint, checkpoint: Checkpoint, descriptor_space: str, calibration_views: GrayImage
) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """Return the INT8 and float models of `network`. An empty `descriptor_space` is derived from the weights."""
    data_name = "generated scenes and recorded frames" if "frames" in checkpoint.run_config else "generated scenes"
    metadata = replace(
        network.update_metadata(BASE_METADATA),
        descriptor_space=descriptor_space or f"superpoint-ros-{hash_weights(network)}",
        origin=f"trained on {data_name}: {json.dumps(checkpoint.run_config)}",
    )
    float_model = export_float(network, metadata)
    return Quantizer(float_model, calibration_views).quantize(), float_model


def train(
    recipe: Recipe,
    checkpoint_path: Path,
    threads: int,
    on_step: ProgressCallback,
    start_model: str = "",
    frames: Sequence[GrayImage] = (),
) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """Train by `recipe`, resuming from `checkpoint_path` if it exists. Return the INT8 model and the float model.

    To fine-tune, name the bundled `start_model`, which has the recipe's architecture, and pass the `frames` to learn.
    """
    torch.set_num_threads(threads)
    torch.manual_seed(recipe.seed)
    network = (
        load_bundled_network(start_model)
        if start_model
        else CompactSuperPoint(recipe.get_architecture(), recipe.descriptor_size)
    )
    metadata = network.update_metadata(BASE_METADATA)
    checkpoint = _make_checkpoint(checkpoint_path, recipe, start_model, frames)
    calibration_views = sample_calibration_views(recipe, frames)
    if recipe.parent:
        sample = normalize_images(torch.from_numpy(calibration_views[::3]), metadata)
        initialize_from_parent(network, load_bundled_network(recipe.parent), sample)
    move_to_device(network)
    teacher = BundledTeacher(recipe.teacher) if recipe.teacher else None
    corner_steps = 0 if start_model or recipe.parent or teacher else recipe.corner_steps
    schedule = Schedule(recipe.learning_rate, recipe.steps, batch_statistics_fraction=recipe.batch_statistics_fraction)
    group_count = recipe.count_image_groups(recipe.steps)
    with closing(ImagePool(recipe.seed, group_count, frames, select_device(), threads)) as pool:
        train_step = make_train_step(network, metadata, recipe, pool, corner_steps, teacher)
        fit(network, train_step, schedule, checkpoint, on_step)
    return export_models(network, checkpoint, teacher.metadata.descriptor_space if teacher else "", calibration_views)
