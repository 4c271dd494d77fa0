"""Measures how closely one model reproduces another on the same frames."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from superpoint_ros import core, drawing
from superpoint_ros.core import Features
from superpoint_ros.core.profiles import CELL
from superpoint_ros.errors import InputError
from superpoint_ros.evaluation.metrics import compute_mean, compute_nearest_distances
from superpoint_ros.images import BgrImage, GrayImage, to_8bit
from superpoint_ros.matching.tracker import Matcher
from superpoint_ros.models.decoder_params import make_decoder_params
from superpoint_ros.models.model import Model, Tensor
from superpoint_ros.settings.extractor import ExtractorSettings

SETTINGS = ExtractorSettings(profile="LightGlueV1", max_keypoints=1024, subpixel=False, spread_grid=0)
MAX_KEYPOINT_DISTANCE = 3.0  # pixels, within which two models found the same keypoint
FRAME_GAP = 4
LEGEND_LINE_HEIGHT = 24


class ModelPredictions:
    """A model's dequantized tensors on `frames`, and their features at integer positions.

    `params` overrides fields of the `core.Params` that the Extractor would use for this model.
    """

    def __init__(self, model: Model, frames: Sequence[GrayImage], **params: object) -> None:
        self.frames = frames
        self.tensors: list[list[Tensor]] = []  # logits and descriptors of each frame
        self._params: list[core.Params] = []
        for frame in frames:
            height, width = frame.shape
            outputs = model.run_dequantized(to_8bit(frame, model.metadata.contrast_gain))
            row_count, column_count = -(-height // CELL), -(-width // CELL)
            self.tensors.append([np.ascontiguousarray(tensor[:row_count, :column_count]) for tensor in outputs])
            defaults = make_decoder_params(model, (width, height), SETTINGS, dequantized=True)
            self._params.append(replace(defaults, **params))  # type: ignore[arg-type]

    @cached_property
    def features(self) -> list[Features]:
        """The features of each frame."""
        return [self.decode(index, descriptors) for index, (_, descriptors) in enumerate(self.tensors)]

    def decode(self, index: int, descriptors: Tensor) -> Features:
        """Return this model's keypoints in frame `index`, described from any model's `descriptors` tensor."""
        return core.decode(self.tensors[index][0], descriptors, self._params[index])


def compute_agreement(reference: ModelPredictions, other: ModelPredictions) -> dict[str, float]:
    """Return the mean of each metric over the frames in which `reference` has keypoints.

    `coverage` counts the reference's keypoints for which `other` has one in the same 8×8 pixel cell, and `identical`
    those at the same pixel. `descriptor_l2` and `cosine` compare descriptors at the reference's keypoints.
    """
    rows = []
    for index, (expected, actual) in enumerate(zip(reference.features, other.features, strict=True)):
        if len(expected):
            descriptors = reference.decode(index, other.tensors[index][1]).descriptors
            rows.append(
                {
                    "keypoints": len(expected),
                    "coverage": _count_shared_keypoints(expected, actual, CELL),
                    "identical": _count_shared_keypoints(expected, actual, 1),
                    "descriptor_l2": np.linalg.norm(expected.descriptors - descriptors, axis=1).mean(),
                    "cosine": (expected.descriptors * descriptors).sum(1).mean(),
                    "precision": _compute_repeated_fraction(actual, expected),
                    "recall": _compute_repeated_fraction(expected, actual),
                }
            )
    if not rows:
        raise InputError("the model finds no keypoint in these frames, so there is nothing to compare")
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def compute_cross_match_ratio(reference: ModelPredictions, other: ModelPredictions) -> float:
    """Return the verified matches from `reference` to `other` in a later frame, over those from `reference` to itself.

    This measures how well a map built with the reference serves the other model. A frame that is unrelated to the
    later one is matched with itself instead.
    """
    matcher, reference_count, cross_count = Matcher(), 0, 0
    for index, features in enumerate(reference.features):
        later_index = min(index + FRAME_GAP, len(reference.features) - 1)
        if later_index == index and reference_count:
            break
        if not (match_count := len(matcher.match(features, reference.features[later_index]))):
            later_index, match_count = index, len(matcher.match(features, features))
        reference_count += match_count
        cross_count += len(matcher.match(features, other.features[later_index]))
    return cross_count / max(reference_count, 1)


def draw_overlay(reference: ModelPredictions, other: ModelPredictions) -> BgrImage:
    """Return the first frame with the keypoints that both models find, and those that only one finds."""
    expected, actual = (_count_keypoints_per_cell(model.features[0], 1).keys() for model in (reference, other))
    canvas = drawing.make_canvas(reference.frames[0])
    groups = (
        ("shared", expected & actual, drawing.GREEN),
        ("original only", expected - actual, drawing.BLUE),
        ("new only", actual - expected, drawing.RED),
    )
    legend = np.zeros((LEGEND_LINE_HEIGHT * len(groups) + 8, canvas.shape[1], 3), np.uint8)
    for line_number, (name, points, color) in enumerate(groups, start=1):
        drawing.draw_keypoints(canvas, np.array(sorted(points)).reshape(-1, 2), color)
        origin = 8, LEGEND_LINE_HEIGHT * line_number - 2
        cv2.putText(legend, f"{name} ({len(points)})", origin, cv2.FONT_HERSHEY_SIMPLEX, 0.6, color, 1, cv2.LINE_AA)
    return np.vstack([canvas, legend])


def _count_keypoints_per_cell(features: Features, cell_size: int) -> Counter[tuple[int, ...]]:
    return Counter(map(tuple, (features.keypoints // cell_size).astype(int).tolist()))


def _count_shared_keypoints(features0: Features, features1: Features, cell_size: int) -> int:
    return (_count_keypoints_per_cell(features0, cell_size) & _count_keypoints_per_cell(features1, cell_size)).total()


def _compute_repeated_fraction(features: Features, others: Features) -> float:
    return compute_mean(compute_nearest_distances(features.keypoints, others.keypoints) <= MAX_KEYPOINT_DISTANCE) or 0
