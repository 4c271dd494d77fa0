"""Detector labels: first corners, then the network's own keypoints that repeat and match in the other view."""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from superpoint_ros.core.profiles import CELL
from superpoint_ros.training.data.view_pairs import BORDER, ViewPairs

PIXELS_PER_POINT = 280  # about as dense as 1024 keypoints at 640×480
MIN_RESPONSE = 1e-5


def _apply_box_filter(planes: Tensor, size: int) -> Tensor:
    rows = functional.avg_pool2d(planes, (1, size), 1, (0, size // 2), count_include_pad=False)
    return functional.avg_pool2d(rows, (size, 1), 1, (size // 2, 0), count_include_pad=False)


def compute_corner_response(images: Tensor) -> Tensor:
    """The minimum eigenvalue (Shi and Tomasi, CVPR 1994) for [2, P, S, S] `images`.

    It is normalized by local contrast, and sharpened so that a 3×3 centroid locates each peak.
    """
    dy, dx = torch.gradient(_apply_box_filter(images, 3), dim=(2, 3))
    xx, yy, xy = (_apply_box_filter(_apply_box_filter(moment, 3), 3) for moment in (dx * dx, dy * dy, dx * dy))
    response = ((xx + yy) / 2 - torch.hypot((xx - yy) / 2, xy)).clamp(min=0)
    return (response / (_apply_box_filter(response, 41) + 0.2).sqrt()) ** 4 / 1000


def _compute_9x9_maximum(planes: Tensor) -> Tensor:
    """For all but the outer four pixels. `max_pool2d` is several times slower."""
    for axis, step in product((-2, -1), (1, 3)):
        first, second, third = (planes.narrow(axis, i * step, planes.shape[axis] - 2 * step) for i in range(3))
        planes = first.maximum(second).maximum(third)
    return planes


def find_peaks(response: Tensor) -> tuple[Tensor, Tensor]:
    """Return the K strongest local maxima of a [2, P, S, S] `response` as [2, P, K, 2], and a mask of the valid ones.

    Each position is the differentiable centroid of its 3×3 neighborhood.
    """
    size, interior = response.shape[-1], response.detach()[..., BORDER:-BORDER, BORDER:-BORDER]
    interior = interior * (interior == _compute_9x9_maximum(response.detach()))
    # A 4×4 block holds at most one peak, so only its maximum needs ranking.
    block_maxima, pixels = functional.max_pool2d(functional.pad(interior, (BORDER,) * 4), 4, return_indices=True)
    strength, block_indices = block_maxima.flatten(2).topk(size * size // PIXELS_PER_POINT)
    pixels = pixels.flatten(2).gather(2, block_indices)[..., None]

    offsets = torch.arange(9, device=response.device)
    x = (pixels % size + offsets % 3 - 1).clamp(0, size - 1)
    y = (pixels // size + offsets // 3 - 1).clamp(0, size - 1)
    weights = response.flatten(2).gather(2, (y * size + x).flatten(2)).view_as(x) + MIN_RESPONSE / 100
    weights = weights / weights.sum(-1, keepdim=True)
    return torch.stack([(weights * x).sum(-1), (weights * y).sum(-1)], -1), strength > MIN_RESPONSE


def make_cell_targets(points: Tensor, weights: Tensor, size: int) -> Tensor:
    """Return [2, P, 65, size/8, size/8] probabilities for [2, P, K, 2] `points` with [2, P, K] `weights`.

    Each point is splatted bilinearly, so its centroid is its position.
    """
    points = points.clamp(0, size - 1.001)[..., None]
    corner = torch.arange(4, device=points.device)
    pixels = points.long() + torch.stack([corner % 2, corner // 2])
    pixel_weights = (1 - (points - pixels).abs()).prod(-2) * weights[..., None]
    heatmap = points.new_zeros(*points.shape[:2], size * size)
    heatmap.scatter_add_(2, (pixels[..., 1, :] * size + pixels[..., 0, :]).flatten(2), pixel_weights.flatten(2))
    cells = functional.pixel_unshuffle(heatmap.unflatten(2, (1, size, size)), CELL)
    total = cells.sum(2, keepdim=True)
    return torch.cat([cells / total.clamp(min=1), (1 - total).clamp(min=0)], 2)


def find_covisible_cells(pairs: ViewPairs) -> Tensor:
    """Return a [2, P, size/8, size/8] mask of the cells that the other view shows. Other cells have no label."""
    steps = torch.arange(0, pairs.images.shape[-1], CELL, device=pairs.images.device) + (CELL - 1) / 2
    centers = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).flatten(0, 1)
    return pairs.warp_points(centers.expand(*pairs.images.shape[:2], -1, -1))[1].unflatten(2, (len(steps), -1))
