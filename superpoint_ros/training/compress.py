"""A faster model that stays in its teacher's descriptor space: prune, distill, quantize, validate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import onnx
import torch
from torch import nn

from superpoint_ros.errors import ModelError, SettingError
from superpoint_ros.evaluation.agreement import (
    ModelPredictions,
    compute_agreement,
    compute_cross_match_ratio,
    draw_overlay,
)
from superpoint_ros.images import BgrImage, GrayImage
from superpoint_ros.models.metadata import ModelMetadata
from superpoint_ros.models.model import Model
from superpoint_ros.models.profiling import load_model_proto
from superpoint_ros.training.convert.onnx_export import export_float
from superpoint_ros.training.convert.onnx_import import import_vgg
from superpoint_ros.training.convert.quantization import Quantizer
from superpoint_ros.training.data.distillation_batches import DistillationBatches
from superpoint_ros.training.data.source_images import hash_frames
from superpoint_ros.training.engine.checkpoint import Checkpoint, load_run_config
from superpoint_ros.training.engine.device import move_to_device
from superpoint_ros.training.engine.loop import ProgressCallback, Schedule, fit
from superpoint_ros.training.networks import pruning
from superpoint_ros.training.networks.compact import CompactSuperPoint, normalize_images
from superpoint_ros.training.networks.fake_quantization import fake_quantize_weights
from superpoint_ros.training.networks.vgg import Vgg
from superpoint_ros.training.recipe import Recipe
from superpoint_ros.training.teachers import OnnxTeacher
from superpoint_ros.training.train_step import make_distillation_step
from superpoint_ros.training.width_search import measure_speed_up, search_widths

STAGES = ("prune", "distill", "quantize")
DEFAULT_SPEED_UP = 7.0
COMPACT_STUDENT = Recipe(widths=(32, 128, 128))  # 256-D descriptors span about 128 directions
REFITTED_LEARNING_RATE = 0.004
REFIT_BATCH_COUNT, CALIBRATION_BATCH_COUNT, TUNING_FRAME_COUNT = 24, 12, 4
PRUNED_SPACE_SUFFIX = "-pruned"  # pruning without distillation leaves the teacher's descriptor space
MIN_INT8_METRICS = {"precision": 0.90, "recall": 0.90, "cosine": 0.99}
MIN_CROSS_MATCH_RATIO = 0.8


@dataclass(frozen=True)
class CompressionConfig:
    """The flags of `superpoint compress`."""

    stages: Sequence[str] = STAGES
    widths: Sequence[int] = ()
    speed_up: float = 0
    minutes: float = 30
    student: str = ""  # a pruned model to distill into
    threads: int = 1

    def serialize(self) -> str:
        """Return the `job` entry of a checkpoint. A run may resume with another thread count."""
        return (
            f"Job(stages={self.stages!r}, widths={self.widths!r}, speed_up={self.speed_up!r}, "
            f"minutes={self.minutes!r}, student={self.student!r}, threads=1)"
        )


@dataclass(frozen=True)
class CompressionResult:
    """The compressed `model`, its validation `metrics`, and a message for each check that failed."""

    model: onnx.ModelProto
    float_model: onnx.ModelProto | None  # None if it would be `model` or the teacher
    metrics: dict[str, float | list[int]]
    failures: list[str]
    overlay: BgrImage


class Compression:
    """Compresses `teacher`. `frames` train and calibrate, and `validation_frames` only validate."""

    def __init__(
        self,
        teacher: Model,
        frames: Sequence[GrayImage],
        validation_frames: Sequence[GrayImage],
        config: CompressionConfig,
        checkpoint_path: Path,
        log: Callable[[str], None],
    ) -> None:
        self._teacher, self._frames, self._validation_frames = teacher, frames, validation_frames
        self._batches = DistillationBatches(frames, teacher.fixed_size)
        self._single_threaded_teacher = Model(str(teacher.path))
        self._config, self._checkpoint_path, self._log = config, checkpoint_path, log
        self._metrics: dict[str, float | list[int]] = {}
        self._failures: list[str] = []
        self._run_config: dict[str, object] = {
            "teacher": teacher.file_hash,
            "frames": hash_frames(frames),
            "job": config.serialize(),
        }

    def run(self, on_step: ProgressCallback) -> CompressionResult:
        """Run the configured stages and validate the result. `on_step` reports the progress of distillation."""
        torch.set_num_threads(self._config.threads)
        torch.manual_seed(0)
        float_model = None
        if {"prune", "distill"} & set(self._config.stages):
            student, metadata = self._build_student()
            if "distill" in self._config.stages:
                self._distill(student, metadata, on_step)
            float_model = export_float(student, metadata)
        if "quantize" in self._config.stages:
            model = self._quantize(float_model or onnx.load(self._teacher.path))
        else:
            assert float_model is not None
            model, float_model = float_model, None
        overlay = self._validate_model(load_model_proto(model))
        return CompressionResult(model, float_model, self._metrics, self._failures, overlay)

    def _build_student(self) -> tuple[nn.Module, ModelMetadata]:
        config, teacher, will_distill = self._config, self._teacher, "distill" in self._config.stages
        pruned_space = teacher.metadata.descriptor_space + PRUNED_SPACE_SUFFIX
        metadata = replace(
            teacher.metadata,
            descriptor_space=teacher.metadata.descriptor_space if will_distill else pruned_space,
            logits_quantization=None,
            descriptors_quantization=None,
            origin=f"{', '.join(config.stages)}, from a model with SHA-256 {teacher.file_hash}",
        )
        original = import_vgg(teacher)
        if config.student:
            student_model = Model(config.student)
            student = import_vgg(student_model)
            if student is None or student_model.descriptor_size != teacher.descriptor_size:
                raise ModelError(
                    f"the student {config.student} must be a float VGG SuperPoint with the teacher's descriptor size"
                )
            if original is None or student_model.metadata.descriptor_space != pruned_space:
                return student, metadata
            widths = student.widths
        elif original is not None and "prune" in config.stages:
            widths = self._choose_widths(original, metadata)
        elif will_distill and not config.widths:
            self._log("Distilling into this package's own architecture.")
            compact = CompactSuperPoint(COMPACT_STUDENT.get_architecture(), teacher.descriptor_size)
            return compact, compact.update_metadata(metadata)
        else:
            raise SettingError(
                f"{teacher.path} is not the original VGG architecture in float, so it cannot be pruned: distill it"
            )
        self._run_config["widths"] = self._metrics["widths"] = list(widths)
        self._log(f"Pruning widths {list(original.widths)} to {list(widths)}.")
        if not will_distill:
            return pruning.prune_channels(original, widths), metadata
        images = normalize_images(torch.from_numpy(self._batches.concatenate(REFIT_BATCH_COUNT)), metadata)
        return pruning.refit_pruned_layers(original, widths, images), metadata

    def _choose_widths(self, original: Vgg, metadata: ModelMetadata) -> tuple[int, ...]:
        # A resumed run keeps its widths, because timing again could select others.
        if widths := self._config.widths or load_run_config(self._checkpoint_path).get("widths"):
            return pruning.complete_widths(original, cast(Sequence[int], widths))

        def measure_widths(widths: tuple[int, ...]) -> float:
            student = pruning.prune_channels(original, widths)
            if "distill" in self._config.stages:  # refitting absorbs the batch norms
                student = Vgg([replace(layer.get_weights(), norm=None) for layer in student.layers])
            candidate = export_float(student, metadata)
            if "quantize" in self._config.stages:
                candidate = Quantizer(candidate, self._batches.get_batch(0)).quantize()
            speed_up = measure_speed_up(self._single_threaded_teacher, load_model_proto(candidate), self._frames[0])
            self._log(f"Widths {list(widths)} are {speed_up:.1f} times as fast.")
            return speed_up

        return search_widths(original, self._config.speed_up or DEFAULT_SPEED_UP, measure_widths)

    def _distill(self, student: nn.Module, metadata: ModelMetadata, on_step: ProgressCallback) -> None:
        move_to_device(student)
        learning_rate = REFITTED_LEARNING_RATE if isinstance(student, Vgg) else COMPACT_STUDENT.learning_rate
        schedule = Schedule(learning_rate, seconds=60 * self._config.minutes)
        checkpoint = Checkpoint(self._checkpoint_path, self._run_config)
        with fake_quantize_weights(student):
            train_step = make_distillation_step(student, metadata, OnnxTeacher(self._teacher), self._batches)
            self._metrics["steps"] = fit(student, train_step, schedule, checkpoint, on_step)

    def _quantize(self, float_model: onnx.ModelProto) -> onnx.ModelProto:
        self._log("Quantizing.")
        quantizer = Quantizer(float_model, self._batches.concatenate(CALIBRATION_BATCH_COUNT))
        reference = load_model_proto(float_model)
        tuning = ModelPredictions(reference, self._frames[:: len(self._frames) // TUNING_FRAME_COUNT + 1])
        first_frame = ModelPredictions(reference, self._frames[:1])

        def compare(candidate: onnx.ModelProto, expected: ModelPredictions) -> dict[str, float]:
            return compute_agreement(expected, ModelPredictions(load_model_proto(candidate), expected.frames))

        def measure_deficit(candidate: onnx.ModelProto, expected: ModelPredictions = tuning) -> float:
            """The worst deficit, relative to each metric's tolerance; zero or less if all minimums are met."""
            metrics = compare(candidate, expected)
            return max((minimum - metrics[name]) / (1 - minimum) for name, minimum in MIN_INT8_METRICS.items())

        model, self._metrics["float_layers"] = quantizer.search_mixed_precision(
            measure_deficit, lambda candidate: measure_deficit(candidate, first_frame)
        )
        metrics = compare(model, ModelPredictions(reference, self._validation_frames))
        for name, minimum in MIN_INT8_METRICS.items():
            self._check_metric(f"int8_{name}", metrics[name], minimum)
        return model

    def _validate_model(self, model: Model) -> BgrImage:
        frames = self._validation_frames
        self._log(f"Validating on {len(frames)} held-out frames.")
        expected, actual = ModelPredictions(self._teacher, frames), ModelPredictions(model, frames)
        metrics = compute_agreement(expected, actual)
        self._metrics |= {name: metrics[name] for name in ("keypoints", "coverage", "identical", "descriptor_l2")}
        self._check_metric("cross_matches", compute_cross_match_ratio(expected, actual), MIN_CROSS_MATCH_RATIO)
        speed_up = measure_speed_up(self._single_threaded_teacher, model, frames[0])
        self._check_metric("speed_up", speed_up, self._config.speed_up or 1)
        return draw_overlay(expected, actual)

    def _check_metric(self, name: str, value: float, minimum: float) -> None:
        self._metrics[name] = value
        if not value >= minimum:
            self._failures.append(f"{name} is {value:.3f}, under {minimum:g}")
