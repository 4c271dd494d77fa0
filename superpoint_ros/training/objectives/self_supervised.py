"""The self-supervised loss on a batch of view pairs. Every shape is static, as CUDA graph capture requires."""

import torch
from torch import Tensor
from torch.nn import functional

from superpoint_ros.core.profiles import CELL, DUSTBIN
from superpoint_ros.training.data.view_pairs import ViewPairs
from superpoint_ros.training.objectives.pseudo_labels import (
    compute_corner_response,
    find_covisible_cells,
    find_peaks,
    make_cell_targets,
)

MAX_REPEAT_DISTANCE = 2.5  # pixels
MIN_NEGATIVE_DISTANCE = 4.0  # pixels
INVERSE_TEMPERATURE = 13
DETECTOR_WEIGHT = 5.0
BLANK_SCORE = 1e-3  # noise must score under the lowest threshold, where the cross-entropy's gradient vanishes
BLANK_WEIGHT = 2.0
POSITION_WEIGHT = 1.2
UNREPEATED_WEIGHT = 0.5  # of a keypoint that is visible in the other view, but not detected there
MASK_VALUE = 1e4
FREQUENCY_BOUNDARIES = (12 / 32, 26 / 32)  # fractions of the channel pairs at which frequencies 1 and 2 begin


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of `values` under `weights`; zero where all weights are."""
    return (values * weights).sum() / weights.sum().clamp(min=1)


def _steer_descriptors(descriptors: Tensor, roll: Tensor) -> Tensor:
    """Rotate the channel pairs of [2, P, K, D] `descriptors` by 0, 1 or 2 times the [2, P] `roll`.

    Training through this fixed steerer makes descriptors rotation equivariant (Bökman et al., CVPR 2024).
    """
    x, y = descriptors.chunk(2, -1)
    position = torch.arange(x.shape[-1], device=x.device) / x.shape[-1]
    angles = roll[..., None, None] * sum(position >= boundary for boundary in FREQUENCY_BOUNDARIES)
    cosine, sine = angles.cos(), angles.sin()
    return torch.cat([x * cosine - y * sine, x * sine + y * cosine], -1)


def _sample_descriptors(grids: Tensor, points: Tensor, roll: Tensor) -> Tensor:
    """Sample square, centered [2 × P, D, h, h] `grids` at [2, P, K, 2] `points`, and compensate for `roll`."""
    coordinates = (points.detach().flatten(0, 1)[:, None] + 0.5) / (CELL / 2 * grids.shape[-1]) - 1
    samples = functional.grid_sample(grids, coordinates, padding_mode="border", align_corners=False)
    return _steer_descriptors(functional.normalize(samples[:, :, 0].mT, dim=2).unflatten(0, (2, -1)), roll)


def _gather_from_other_view(values: Tensor, indices: Tensor) -> Tensor:
    """The other view's [2, P, K, ...] `values` at [2, P, K] `indices`."""
    return values.flip(0).gather(2, indices.view(*indices.shape, *[1] * (values.ndim - 3)).expand_as(values))


def _compute_uniformity_loss(cell_scores: Tensor) -> Tensor:
    """Zero when keypoints favor no pixel of the cell. Without it, a fixed lattice would confirm its own labels."""
    usage = cell_scores.sum((0, 2, 3))
    return -(usage / usage.mean()).log().mean()


def compute_blank_image_loss(cell_scores: Tensor, pairs: ViewPairs) -> Tensor:
    """Penalize the [2 × P, 64, h, w] `cell_scores` of the views that show only noise."""
    keypoint_response = (cell_scores.sum(1) / BLANK_SCORE).log1p().mean((1, 2))
    return BLANK_WEIGHT * (keypoint_response * pairs.blank_mask.repeat(2)).mean()


def compute_pair_loss(logits: Tensor, grids: Tensor, pairs: ViewPairs, self_labeled: bool) -> Tensor:
    """Return the loss for [2 × P, 65, h, w] `logits` and [2 × P, D, h, w] descriptor `grids`.

    Descriptors learn by InfoNCE (van den Oord et al., 2018). Keypoints are corners until `self_labeled`; from then on
    a score estimates the probability that its keypoint is detected and matched in another view.
    """
    log_scores = logits.log_softmax(1)
    cell_scores = log_scores[:, :DUSTBIN].exp()
    scores = functional.pixel_shuffle(cell_scores, CELL).view_as(pairs.images)
    points, valid_mask = find_peaks(scores if self_labeled else compute_corner_response(pairs.clean_images))
    warped_points, visible_mask = pairs.warp_points(points)
    visible_mask = visible_mask & valid_mask & ~pairs.blank_mask[:, None]
    with torch.no_grad():
        x, y = (warped_points[..., :, None, axis] - points.flip(0)[..., None, :, axis] for axis in range(2))
        distance = torch.hypot(x, y) + MASK_VALUE * ~visible_mask[..., None]
        symmetric_distance = (distance + distance.flip(0).mT) / 2
        nearest_distance, nearest_indices = symmetric_distance.min(-1)
        repeated_mask = nearest_distance < MAX_REPEAT_DISTANCE
    nearest_points = _gather_from_other_view(points, nearest_indices)

    grids = functional.normalize(grids, dim=1)
    anchors = _sample_descriptors(grids, points, pairs.known_roll)
    positive_points = torch.where(repeated_mask[..., None], nearest_points, warped_points)
    positives = _sample_descriptors(grids, positive_points.flip(0), pairs.known_roll).flip(0)
    positive_logits = (anchors * positives).sum(-1) * INVERSE_TEMPERATURE
    candidates = anchors.flip(0)
    similarity = (anchors * INVERSE_TEMPERATURE) @ torch.cat([candidates, candidates.roll(1, 1)], 2).mT
    close_mask = (distance < MIN_NEGATIVE_DISTANCE) | (symmetric_distance < MAX_REPEAT_DISTANCE)
    negative_logits = similarity.masked_fill(functional.pad(close_mask, (0, close_mask.shape[-1])), -MASK_VALUE)
    unrepeated_mask = visible_mask & ~repeated_mask
    weights = repeated_mask + unrepeated_mask * (UNREPEATED_WEIGHT if self_labeled else 1.0)
    infonce_loss = compute_weighted_mean(functional.softplus(negative_logits.logsumexp(-1) - positive_logits), weights)
    matched_mask = (positive_logits > negative_logits.detach().amax(-1)) | (not self_labeled)
    matched_mask = matched_mask & (_gather_from_other_view(matched_mask, nearest_indices) | unrepeated_mask)

    with torch.no_grad():
        # Each view's labels come from the other view, so that none confirms its own errors.
        targets = make_cell_targets(warped_points.flip(0), (weights * matched_mask).flip(0), scores.shape[-1])
        covisible_mask = find_covisible_cells(pairs).flatten(0, 1)
    cross_entropy = compute_weighted_mean(-(targets.flatten(0, 1) * log_scores).sum(1), covisible_mask)
    position_errors = (((warped_points - nearest_points) ** 2).sum(-1) + 0.01).sqrt()
    position_loss = compute_weighted_mean(position_errors, matched_mask & repeated_mask)
    return (
        infonce_loss
        + DETECTOR_WEIGHT * (cross_entropy + _compute_uniformity_loss(cell_scores))
        + compute_blank_image_loss(cell_scores, pairs)
        + POSITION_WEIGHT * position_loss * self_labeled
    )
