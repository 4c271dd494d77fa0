import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from superpoint_ros import Extractor
from superpoint_ros.errors import InputError
from superpoint_ros.models.profiling import load_model_proto
from superpoint_ros.models.registry import list_bundled_models
from superpoint_ros.training.recipe import RECIPES, Recipe

pytest.importorskip("torch", reason="needs the train extra")
import torch

from superpoint_ros.training.data.image_pool import ImagePool
from superpoint_ros.training.data.view_pairs import sample_view_pairs
from superpoint_ros.training.networks.compact import CompactSuperPoint, normalize_images
from superpoint_ros.training.networks.net2net import initialize_from_parent
from superpoint_ros.training.objectives.pseudo_labels import find_peaks, make_cell_targets
from superpoint_ros.training.teachers import BundledTeacher, OnnxTeacher, load_bundled_network, load_float_model
from superpoint_ros.training.train import resolve_recipe_and_weights, train

SMALL_RECIPE = Recipe(steps=40, widths=(16, 16, 16), descriptor_size=16, crop=96)


@pytest.fixture(scope="module")
def pool():
    return ImagePool.load_all(5, 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_point_warps_to_its_position_in_the_other_view_and_back(pool, seed):
    torch.manual_seed(seed)
    pairs = sample_view_pairs(pool, 4, 128, roll_probability=seed / 3)
    points = torch.randint(10, 118, (2, 4, 300, 2)).float()
    warped, visible = pairs.warp_points(points)
    returned, visible_again = (values.flip(0) for values in pairs.warp_points(warped.flip(0)))
    assert visible.float().mean() > 0.2
    assert (returned - points)[visible & visible_again].abs().max() < 0.01

    def sample_intensities(views, positions):
        grid = (positions.flatten(0, 1)[:, None] + 0.5) / 64 - 1
        return torch.nn.functional.grid_sample(views.flatten(0, 1)[:, None], grid, align_corners=False).view_as(visible)

    expected, other_views = sample_intensities(pairs.clean_images, points), pairs.clean_images.flip(0)
    shifts = torch.tensor([[0, 0], [0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]])
    errors = [(sample_intensities(other_views, warped + shift) - expected)[visible].abs().mean() for shift in shifts]
    assert np.argmin(errors) == 0


def test_a_label_decodes_to_its_own_position():
    torch.manual_seed(0)
    points = torch.tensor([[12.0, 20], [39, 11], [27, 47]]) + torch.rand(2, 1, 3, 2) * 0.9 - 0.45
    targets = make_cell_targets(points, torch.tensor([0.9, 0.2, 0.04]).expand(2, 1, 3), 64)
    peaks, valid_mask = find_peaks(torch.nn.functional.pixel_shuffle(targets[:, :, :64], 8)[:, :, 0])
    torch.testing.assert_close(targets.sum(2), torch.ones(2, 1, 8, 8))
    torch.testing.assert_close(peaks[valid_mask].view_as(points), points, atol=0.01, rtol=0)


def test_a_resumed_image_pool_holds_the_same_images_after_wrapping_around(monkeypatch):
    monkeypatch.setattr("superpoint_ros.training.data.image_pool.MAX_GROUP_COUNT", 2)
    continuous, resumed, samples = ImagePool(0, 3), ImagePool(0, 3), []
    for group_count in (1, 2, 3):
        continuous.load_until(group_count)
    resumed.load_until(3)
    for pool in (continuous, resumed):
        torch.manual_seed(0)
        samples.append(pool.sample(32))
    assert torch.equal(*samples)
    assert len({image.numpy().tobytes() for image in samples[0]}) == 4


def test_training_learns_and_resumes_to_the_same_model(tmp_path, frames, monkeypatch):
    monkeypatch.setattr("superpoint_ros.training.engine.loop.CHECKPOINT_INTERVAL_SECONDS", 0)
    losses, resumed_losses, checkpoint_path = [], [], tmp_path / "resumed.checkpoint"
    expected, _ = train(SMALL_RECIPE, tmp_path / "continuous.checkpoint", 1, lambda _, loss: losses.append(loss))
    assert np.mean(losses[-15:]) < np.mean(losses[:15])

    def interrupt_halfway(progress, _loss):
        if progress >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(SMALL_RECIPE, checkpoint_path, 1, interrupt_halfway)
    with pytest.raises(InputError, match="seed is 0 in the checkpoint and 1 in this run"):
        train(replace(SMALL_RECIPE, seed=1), checkpoint_path, 1, interrupt_halfway)
    assert resolve_recipe_and_weights(None, checkpoint_path, fine_tuning=False) == (SMALL_RECIPE, "")
    actual, _ = train(SMALL_RECIPE, checkpoint_path, 1, lambda _, loss: resumed_losses.append(loss))
    assert resumed_losses == losses[20:]
    assert actual == expected
    (tmp_path / "model.onnx").write_bytes(actual.SerializeToString())
    assert len(Extractor(tmp_path / "model.onnx")(frames[0]))


def test_a_student_learns_from_its_teacher_and_inherits_the_descriptor_space(tmp_path):
    recipe, losses = replace(SMALL_RECIPE, descriptor_size=64, teacher="base-v1", pair_weight=0), []
    model, _ = train(recipe, tmp_path / "run.checkpoint", 1, lambda _, loss: losses.append(loss))
    assert np.median(losses[-10:]) < 0.85 * np.median(losses[:10])
    assert load_model_proto(model).metadata.descriptor_space == load_float_model("base-v1").metadata.descriptor_space


def test_a_training_checkpoint_of_format_1_resumes(tmp_path):
    shutil.copy(Path(__file__).parent / "stored/checkpoint-1.pt", tmp_path / "run.checkpoint")
    recipe, _ = resolve_recipe_and_weights(None, tmp_path / "run.checkpoint", fine_tuning=False)
    progress_values = []
    train(recipe, tmp_path / "run.checkpoint", 1, lambda progress, _: progress_values.append(progress))
    assert recipe == Recipe(steps=4, widths=(4, 4, 4), descriptor_size=4, crop=64)
    assert progress_values == [0.75, 1]


@pytest.mark.parametrize("name", list_bundled_models())
def test_each_recipe_rebuilds_its_bundled_model(name, frames):
    images = torch.from_numpy(frames[0][None, :96, :128])
    outputs = BundledTeacher(name).predict(images), OnnxTeacher(load_float_model(name)).predict(images)
    for actual, expected in zip(*outputs, strict=True):
        assert (actual - expected).std() < 0.03 * expected.std()  # some CPUs compute in bfloat16


def test_fine_tuning_starts_from_the_bundled_weights(superpoint, tmp_path, image_directory, frames):
    output = tmp_path / "tuned.onnx"
    assert superpoint("train", "--model", "tiny", "--images", image_directory, "--steps", 3, "-o", output)[0] == 0
    before, after = Extractor("tiny")(frames[0]), Extractor(output)(frames[0])
    assert after.descriptor_space != before.descriptor_space
    assert np.median((before.descriptors @ after.descriptors.T).max(1)) > 0.95
    origin = Extractor(output.with_suffix(".float.onnx")).model.metadata.origin
    assert json.loads(origin.partition(": ")[2])["start"] == before.descriptor_space
    assert "--force" in superpoint("train", "-o", output)[1]


def test_train_keeps_a_foreign_file_at_the_checkpoint_path(superpoint, tmp_path):
    (tmp_path / "run.checkpoint").write_text("notes")
    status, text = superpoint("train", "--model", "base-v1", "--steps", 1, "-o", tmp_path / "run.onnx", "--force")
    assert status == 1
    assert "is not a superpoint_ros checkpoint" in text
    assert (tmp_path / "run.checkpoint").read_text() == "notes"


def test_net2net_preserves_the_outputs_of_the_parent(pool):
    parent, network = load_bundled_network("base-v1"), CompactSuperPoint(RECIPES["base-v2"].get_architecture(), 64)
    torch.manual_seed(0)
    sample = normalize_images(
        sample_view_pairs(pool, 4, 128).images.flatten(0, 1), load_float_model("base-v1").metadata
    )
    initialize_from_parent(network, parent, sample)
    for actual, expected in zip(network(sample), parent(sample), strict=True):
        assert (actual - expected).std() < 0.05 * expected.std()
