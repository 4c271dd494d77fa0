"""Photometric augmentation: blur, uneven illumination, exposure, noise and JPEG compression."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from superpoint_ros.training.data.sampler import RandomSampler

CONTRAST_GAIN = 4
MARGIN = 12  # pixels cropped from each side, because FFT convolution wraps around; covers the longest motion blur
FISHEYE_RIM_PROBABILITY = 0.04
HOT_PIXEL_PROBABILITY = 0.08
JPEG_FRACTION = 0.25
JPEG_BLOCK_SIZE = 8
MEAN_NOISE_STD = 1.7  # gray levels
DEFOCUS_PROBABILITY = 0.3
MOTION_BLUR_PROBABILITY = 0.2
MOTION_BLUR_STD = 8.5  # of the kernel's length along each axis, in pixels


def _generate_lens_mask(sampler: RandomSampler, size: int) -> Tensor:
    """A fisheye's black rim on one side. It differs between views, so keypoints on it are never repeatable."""
    radius, angle = sampler.sample_uniform(0.8 * size, 2 * size), sampler.sample_uniform(0, 2 * math.pi)
    center_offset = radius - sampler.sample_uniform(0.2 * size, 0.5 * size)
    x = torch.arange(size, device=sampler.device) - size / 2
    distance = torch.hypot(x - center_offset * angle.cos(), x[:, None] - center_offset * angle.sin())
    radius = radius + 2 * size * ~sampler.sample_bernoulli(FISHEYE_RIM_PROBABILITY)
    return ((radius - distance) / sampler.sample_uniform(0.7, 5)).clamp(0, 1)


def _apply_blur(sampler: RandomSampler, images: Tensor) -> Tensor:
    """Defocus, motion blur and sharpening. All kernels are symmetric, so keypoint positions do not shift."""
    size = images.shape[-1]
    fy, fx = torch.fft.fftfreq(size, device=sampler.device)[:, None], torch.fft.rfftfreq(size, device=sampler.device)
    log_gaussian = -2 * math.pi**2 * (fx**2 + fy**2)
    defocus_std = (0.3 + sampler.sample_exponential(0.7, 2.7)) * sampler.sample_bernoulli(DEFOCUS_PROBABILITY)
    motion = fx * sampler.sample_normal(MOTION_BLUR_STD) + fy * sampler.sample_normal(MOTION_BLUR_STD)
    motion = motion * sampler.sample_bernoulli(MOTION_BLUR_PROBABILITY)
    sharpening = sampler.sample_uniform(0.2, 1.3) * sampler.sample_bernoulli(0.3)
    unsharp_mask = 1 + sharpening * (1 - (log_gaussian * 1.2).exp())
    response = (log_gaussian * defocus_std**2).exp() * motion.sinc() * unsharp_mask
    return torch.fft.irfft2(torch.fft.rfft2(images) * response)


def _apply_exposure(sampler: RandomSampler, images: Tensor) -> Tensor:
    """Map intensities in [0, 1] to gray levels, with random illumination, gamma and contrast."""
    coarse = torch.randn(len(images), 1, 5, 5, device=sampler.device) * sampler.sample_exponential(0.12, 0.5)[:, None]
    log_illumination = functional.interpolate(coarse, images.shape[1:], mode="bilinear", align_corners=True)[:, 0]
    gamma = sampler.sample_normal(0.25).exp()
    exposed = (images.clamp(min=1e-4).log() * gamma + (log_illumination + sampler.sample_normal(0.2))).exp()
    contrast = (-sampler.sample_exponential(0.35, 2.5)).exp()
    return torch.addcmul(sampler.sample_uniform() ** 2 * (1 - contrast) * 255, exposed, contrast * 255)


def _generate_noise(sampler: RandomSampler, images: Tensor) -> Tensor:
    white = torch.randn_like(images)
    correlated = white.lerp(functional.avg_pool2d(white, 3, 1, 1) * 2.5, sampler.sample_uniform(-1, 1).clamp(min=0))
    hot_fraction = sampler.sample_uniform(0, 0.002) * sampler.sample_bernoulli(HOT_PIXEL_PROBABILITY)
    noise = correlated * (0.2 + sampler.sample_exponential(MEAN_NOISE_STD, 12))
    return torch.where(torch.rand_like(images) < hot_fraction, white.abs() * 150, noise)


def _apply_jpeg_quantization(images: Tensor) -> Tensor:
    """Quantize each block's DCT coefficients. In half of the images the blocks are shifted, as in a cropped frame."""
    sampler, block = RandomSampler((len(images), 1, 1), images.device), JPEG_BLOCK_SIZE
    index = torch.arange(images.shape[-1], device=sampler.device)
    frequency = index[:, None] % block
    pixel = (index + sampler.sample_uniform(-block, block).clamp(min=0).long()) % len(index)
    cosines = ((pixel % block + 0.5) * frequency * (math.pi / block)).cos()
    basis = functional.normalize(cosines * (pixel // block == index[:, None] // block), dim=2)
    step = (10 + (frequency + frequency.T) ** 1.5 * 2.5) * sampler.sample_uniform(-2, 2).exp()
    coefficients = (basis @ images @ basis.mT / step).round() * step
    return basis.mT @ coefficients @ basis


def _stretch_contrast(images: Tensor, selected: Tensor) -> Tensor:
    """Apply the Extractor's percentile contrast stretch to the `selected` images."""
    sample = images[:, ::11, ::11].flatten(1).sort().values[:, :, None, None]
    low, high = sample[:, 2], sample[:, -3]
    gain = (255 / (high - low)).clamp(max=CONTRAST_GAIN)
    return torch.where(selected, torch.addcmul(127.5 - gain * (low + high) / 2, images, gain), images)


def apply_photometric_augmentation(views: Tensor, always_stretch: Tensor) -> Tensor:
    """Convert [N, S, S] intensities in [0, 1] to gray levels, and crop MARGIN pixels from each side.

    `always_stretch`, [N] bool, marks the views whose contrast is stretched, in addition to a random subset.
    """
    sampler = RandomSampler((len(views), 1, 1), views.device)
    images = _apply_exposure(sampler, _apply_blur(sampler, views * _generate_lens_mask(sampler, views.shape[-1])))
    images = (images + _generate_noise(sampler, images)).clamp(0, 255)
    jpeg_indices = sampler.sample_uniform().flatten().argsort()[: math.ceil(len(images) * JPEG_FRACTION)]
    images.index_copy_(0, jpeg_indices, _apply_jpeg_quantization(images[jpeg_indices]))
    images = images[:, MARGIN:-MARGIN, MARGIN:-MARGIN].round().clamp(0, 255)
    stretched = sampler.sample_bernoulli(0.3) | always_stretch[:, None, None]
    return _stretch_contrast(images, stretched).round().clamp(0, 255)
