"""Pairs of augmented views of source images, with the exact mapping between them.

Tensors begin with [2, P]: the two views of P pairs. `flip(0)` therefore gives each view the other view's values.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from superpoint_ros.images import GrayImage
from superpoint_ros.training.data.image_pool import ImagePool
from superpoint_ros.training.data.photometric import MARGIN, apply_photometric_augmentation
from superpoint_ros.training.data.sampler import RandomSampler
from superpoint_ros.training.data.source_images import OVERSAMPLING

BORDER = 4
PARALLAX_STD = 12  # pixels
SINGLE_VIEW_DIFFICULTY = 0.8
BLANK_PROBABILITY = 0.04  # a covered lens
ROLL_STD, LOG_ZOOM_STD, LOG_ASPECT_STD, PERSPECTIVE_STD = 0.24, 0.23, 0.24, 5e-4


@dataclass(frozen=True)
class ViewPairs:
    """Each pair shows a background layer. Half of the pairs also have a foreground layer that moves across it."""

    images: Tensor  # [2, P, S, S] gray levels
    clean_images: Tensor  # the same before photometric augmentation
    foreground_mask: Tensor  # [2, P, S, S] bool
    homographies: Tensor  # [layer, 2, P, 3, 3], to the other view
    blank_mask: Tensor  # [P] bool: the pair shows only noise
    known_roll: Tensor  # [2, P] radians: the part of each view's roll that a steerer compensates

    def warp_points(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Map [2, P, K, 2] `points` to the other view. Return their positions, and a mask of those visible there."""
        in_foreground, last_pixel = _sample_nearest(self.foreground_mask, points), self.images.shape[-1] - 1
        by_layer = (self.homographies[..., None, :, :] * functional.pad(points, (0, 1), value=1)[..., None, :]).sum(-1)
        projected = torch.where(in_foreground[..., None], by_layer[1], by_layer[0])
        warped_points = projected[..., :2] / projected[..., 2:].clamp(min=1e-3)
        inside = ((warped_points >= BORDER) & (warped_points <= last_pixel - BORDER)).all(-1)
        warped_points = warped_points.clamp(0, last_pixel)
        return warped_points, inside & (_sample_nearest(self.foreground_mask.flip(0), warped_points) == in_foreground)


def _sample_nearest(planes: Tensor, points: Tensor) -> Tensor:
    x, y = points.detach().round().long().unbind(-1)
    return planes.flatten(2).gather(2, y * planes.shape[-1] + x)


def _make_homography(*entries: Tensor | float) -> Tensor:
    """Build [..., 3, 3] matrices from their first eight entries."""
    template = next(entry for entry in entries if isinstance(entry, Tensor))
    filled = [entry if isinstance(entry, Tensor) else torch.full_like(template, entry) for entry in (*entries, 1.0)]
    return torch.stack(filled, -1).unflatten(-1, (3, 3))


def _invert_matrices(matrices: Tensor) -> Tensor:
    """By cofactors: `torch.linalg.inv` synchronizes with the device, which CUDA graph capture forbids."""
    cofactors = torch.linalg.cross(matrices.roll(-1, -2), matrices.roll(-2, -2))
    return cofactors.mT / (cofactors * matrices).sum(-1, keepdim=True)[..., :1, :]


def _make_similarity(angle: Tensor, scale: Tensor | float = 1, x: Tensor | float = 0, y: Tensor | float = 0) -> Tensor:
    cosine, sine = angle.cos() * scale, angle.sin() * scale
    return _make_homography(cosine, -sine, x, sine, cosine, y, 0, 0)


def _sample_viewpoint(sampler: RandomSampler, difficulty: Tensor, shift_std: float) -> Tensor:
    """Roll, zoom, foreshortening, perspective and translation, about the origin."""
    stds = ROLL_STD, LOG_ZOOM_STD, LOG_ASPECT_STD, PERSPECTIVE_STD, PERSPECTIVE_STD
    roll, log_zoom, log_aspect, tilt_x, tilt_y = (sampler.sample_normal(std) * difficulty for std in stds)
    axis, aspect = sampler.sample_uniform(0, math.pi), log_aspect.exp()
    slant = _make_homography(aspect, 0, 0, 0, 1 / aspect, 0, tilt_x, tilt_y)
    shift = sampler.sample_normal(shift_std), sampler.sample_normal(shift_std)
    return _make_similarity(roll + axis, log_zoom.exp(), *shift) @ slant @ _make_similarity(-axis)


def _sample_placement(sampler: RandomSampler, source_size: int) -> Tensor:
    """Map pixels about the origin to a region of a source image whose corners are at ±1."""
    scale = sampler.sample_normal(0.2).exp() * (2 * OVERSAMPLING / source_size)
    angle = sampler.sample_normal(0.1) + sampler.sample_uniform(0, 4).floor() * (math.pi / 2)
    angle = angle + sampler.sample_uniform() * sampler.sample_bernoulli(0.2)
    mirror = _make_homography(1 - 2.0 * sampler.sample_bernoulli(0.5), 0, 0, 0, 1, 0, 0, 0)
    center = sampler.sample_uniform(-0.35, 0.35), sampler.sample_uniform(-0.35, 0.35)
    return _make_similarity(angle, scale, *center) @ mirror


def _warp_images(sources: Tensor, warps: Tensor, size: int) -> Tensor:
    """Warp [P, C, side, side] `sources` by [2, P, 3, 3] `warps` to [C, 2, P, size, size], with 2×2 supersampling."""
    steps = (torch.arange(2 * size, device=warps.device) + 0.5) / 2 - size / 2
    by_x, by_y, constant = warps.transpose(0, 1).contiguous()[..., None, None].unbind(-3)
    x, y, depth = ((by_x * steps + constant) + by_y * steps[:, None]).unbind(2)
    grid = torch.stack([x / depth, y / depth], -1).flatten(1, 2)
    samples = functional.grid_sample(sources.float(), grid, padding_mode="reflection", align_corners=False)
    rows = samples[:, :, ::2] + samples[:, :, 1::2]
    return ((rows[..., ::2] + rows[..., 1::2]) / 4).unflatten(2, (2, -1)).permute(1, 2, 0, 3, 4)


def sample_view_pairs(
    pool: ImagePool, count: int, size: int, difficulty: float = 1, roll_probability: float = 0
) -> ViewPairs:
    """Sample `count` pairs of [size, size] views from `pool`.

    `difficulty` scales the change of viewpoint. With `roll_probability`, a view has an additional uniform roll.
    """
    layered_count, padded_size = -(-count // 2), size + 2 * MARGIN
    background_sources, foreground_sources = pool.sample(count)[:, :1], pool.sample(layered_count)
    device, source_size = background_sources.device, background_sources.shape[-1]
    per_pair, per_view = RandomSampler((count,), device), RandomSampler((2, count), device)
    strength = per_pair.sample_uniform(0.15 * difficulty, 1.5 * difficulty)
    known_roll = per_view.sample_uniform(-math.pi, math.pi) * per_view.sample_bernoulli(roll_probability)
    viewpoint = _sample_viewpoint(per_view, strength, size / 14) @ _make_similarity(known_roll)
    parallax = _sample_viewpoint(per_view, strength / 5, PARALLAX_STD)
    warps = torch.stack([_sample_placement(per_pair, source_size) @ warp for warp in (viewpoint, parallax @ viewpoint)])

    (background,) = _warp_images(background_sources, warps[0], padded_size)
    foreground = _warp_images(foreground_sources, warps[1, :, :layered_count], padded_size)
    foreground, alpha = functional.pad(foreground, (0, 0, 0, 0, 0, count - layered_count))
    views, blank_mask = background.lerp(foreground, alpha / 255), per_pair.sample_bernoulli(BLANK_PROBABILITY)
    views = torch.where(blank_mask[:, None, None], 60 * per_pair.sample_uniform()[:, None, None] ** 3, views)
    images = apply_photometric_augmentation(views.flatten(0, 1) / 255, blank_mask.repeat(2)).unflatten(0, (2, count))

    center = torch.full((), (size - 1) / 2, device=device)
    from_pixels = warps @ _make_homography(1, 0, -center, 0, 1, -center, 0, 0)
    interior = ..., slice(MARGIN, -MARGIN), slice(MARGIN, -MARGIN)
    homographies = _invert_matrices(from_pixels.flip(1)) @ from_pixels
    return ViewPairs(images, views[interior], alpha[interior] > 127, homographies, blank_mask, known_roll)


def sample_single_views(pool: ImagePool, count: int, size: int, seed: int) -> GrayImage:
    """Return [count, size, size] augmented views of a `pool` on the CPU, without their mapping."""
    torch.manual_seed(seed)
    pairs = sample_view_pairs(pool, -(-count // 2), size, SINGLE_VIEW_DIFFICULTY)
    return pairs.images.flatten(0, 1)[:count].byte().numpy()
