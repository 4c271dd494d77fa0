import json
import shutil
from pathlib import Path

import cv2
import pytest

from superpoint_ros.models.model import Model

pytest.importorskip("torch", reason="needs the train extra")
import torch
from support.checkpoints import make_random_state_dict

from superpoint_ros.errors import SettingError
from superpoint_ros.training.convert.checkpoint_import import import_checkpoint, read_checkpoint
from superpoint_ros.training.networks.pruning import prune_channels
from superpoint_ros.training.objectives.distillation import compute_hard_and_soft_loss
from superpoint_ros.training.width_search import search_widths


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    directory = tmp_path_factory.mktemp("teacher")
    torch.save(make_random_state_dict("rpautrat"), directory / "w.pth")
    import_checkpoint(directory / "w.pth", directory / "w.onnx")
    return directory / "w.onnx"


def run_compress(superpoint, model, images, output, *options, minutes=0.03):
    status, text = superpoint("compress", model, "--images", images, "-o", output, "--minutes", minutes, *options)
    assert status in (0, 4), text
    report = json.loads(output.with_suffix(".report.json").read_text())
    assert (status == 0) == report["passed"] == ("passes its checks" in text) == (not report["failures"])
    return report, text


def test_pruning_drops_the_channels_that_nothing_reads(teacher):
    network, _ = read_checkpoint(teacher.with_suffix(".pth"))
    with torch.no_grad():
        for index in (1, 2, 9, 11):
            network.layers[index].conv.weight[:, 1::2] = 0
    pruned, images = prune_channels(network, (8, 8, 16, 16, 24, 24, 32, 32, 16, 16)), torch.rand(1, 1, 32, 48)
    for actual, expected in zip(pruned(images), network(images), strict=True):
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_the_width_search_returns_the_mildest_sufficient_pruning(teacher):
    network, _ = read_checkpoint(teacher.with_suffix(".pth"))
    assert search_widths(network, 1.5, lambda widths: 16 / widths[0]) == (8, 8, 16, 16, 24, 24, 32, 32, 32, 32)
    with pytest.raises(SettingError, match="lower --speed-up"):
        search_widths(network, 3, lambda widths: 16 / widths[0])


def test_the_distillation_loss_weights_its_terms():
    logits, grids = torch.randn(2, 65, 3, 3), torch.randn(2, 8, 3, 3)
    hard_loss = -logits.log_softmax(1).amax(1).mean()
    assert compute_hard_and_soft_loss((logits, grids), (logits, grids)).item() == pytest.approx(2 * hard_loss)
    assert compute_hard_and_soft_loss((logits, -grids), (logits, grids)).item() == pytest.approx(2 * hard_loss + 2)


def test_the_stages_run_alone_and_distillation_restores_the_descriptor_space(
    superpoint, teacher, image_directory, tmp_path
):
    pruned, distilled = tmp_path / "pruned.onnx", tmp_path / "distilled.onnx"
    before, _ = run_compress(superpoint, teacher, image_directory, pruned, "--stages", "prune", "--widths", "8,8,8")
    after, _ = run_compress(superpoint, teacher, image_directory, distilled, "--stages", "distill", "--student", pruned)
    assert after["widths"] == before["widths"] == [8, 8, 8, 16, 24, 24, 32, 32, 32, 32]
    assert after["descriptor_l2"] < before["descriptor_l2"]
    spaces = [Model(str(path)).metadata.descriptor_space for path in (teacher, distilled, pruned)]
    assert spaces[0] == spaces[1] != spaces[2]
    options = "--stages", "distill", "--student", pruned, "--force"
    assert (
        "would replace the input"
        in superpoint("compress", teacher, "--images", image_directory, "-o", pruned, *options)[1]
    )


def test_the_default_stages_search_widths_and_resume_without_searching(superpoint, teacher, image_directory, tmp_path):
    output = tmp_path / "fast.onnx"
    first, first_text = run_compress(superpoint, teacher, image_directory, output, "--speed-up", 0.1, minutes=0.01)
    second, second_text = run_compress(
        superpoint, teacher, image_directory, output, "--speed-up", 0.1, "--force", minutes=0.01
    )
    assert "times as fast" in first_text
    assert "times as fast" not in second_text
    assert first["widths"] == second["widths"] == [16, 16, 16, 16, 24, 24, 32, 32, 32, 32]
    assert first["steps"] == second["steps"] > 0
    assert first["int8_cosine"] >= 0.99
    assert Model(str(output.with_suffix(".float.onnx"))).quantization == [None, None]


def test_quantization_alone_passes_the_checks(superpoint, image_directory, tmp_path):
    report, _ = run_compress(
        superpoint, "base-v2", image_directory, tmp_path / "q.onnx", "--stages", "quantize", "--speed-up", 0.1
    )
    assert report["passed"]
    assert min(report["int8_precision"], report["int8_recall"]) >= 0.9
    assert report["int8_cosine"] >= 0.99
    assert cv2.imread(str(tmp_path / "q.overlay.png")).shape[1] == 320


def test_an_untrained_student_fails_the_checks(superpoint, image_directory, tmp_path):
    report, _ = run_compress(
        superpoint, "base-v2", image_directory, tmp_path / "s.onnx", "--stages", "distill", minutes=0.005
    )
    assert report["steps"] > 0
    assert any("cross_matches" in failure for failure in report["failures"])


def test_a_compress_checkpoint_of_format_1_resumes(superpoint, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stored/compress-1.tar.gz", tmp_path)
    directory = tmp_path / "compress-1"
    stored = torch.load(directory / "student.checkpoint")
    options = "--stages", "prune,distill", "--widths", "4,4"
    paths = directory / "teacher.onnx", directory / "frames", directory / "student.onnx"
    report, _ = run_compress(superpoint, *paths, *options, minutes=0.05)
    resumed = torch.load(directory / "student.checkpoint")
    assert resumed["identity"] == stored["identity"]
    assert report["steps"] == resumed["step"] > stored["step"] == 1
