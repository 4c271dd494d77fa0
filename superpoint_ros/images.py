"""Converts any image array to the 8-bit gray image that a network takes."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from superpoint_ros.errors import ImageError

# Limits of a message, a video frame and the network's input. 8K video fits.
MAX_SIDE = 16384
MAX_PIXELS = 2**25
# Limits of an image file or array, which `max_size` can scale down. A 200-megapixel photograph fits.
MAX_PHOTO_SIDE = 65535
MAX_PHOTO_PIXELS = 2**28

CLIP_FRACTION = 0.002  # of the pixels at each end of the range, which may saturate
SAMPLE_COUNT = 4096  # pixels from which the range is estimated
MAX_UINT16 = 2**16 - 1
MAX_UINT16_GAIN = 4  # gray levels per count of a 16-bit sensor
QUANTILE_INTERVAL_COUNT = 128
DENSE_INTERVAL_FRACTION = 0.75
MAX_INTERVAL_FRACTION = 1 / 8  # of the total width of the dense intervals
MIN_UINT16_INTERVAL_LIMIT = 16  # counts; narrower intervals are never compressed
BGR_WEIGHTS = (0.114, 0.587, 0.299)  # ITU-R BT.601, as in OpenCV

# EXIF orientation: whether the stored image is transposed, then flipped horizontally, then flipped vertically.
ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # each other orientation is its own inverse

Image = NDArray[np.integer[Any] | np.floating[Any]]  # [H, W] or [H, W, C], of any real type
GrayImage = NDArray[np.uint8]  # [H, W]
BgrImage = NDArray[np.uint8]  # [H, W, 3]
DepthImage = NDArray[np.float32]  # [H, W], in meters, NaN where there is no measurement
Size = tuple[int, int]  # width, height


def check_size(width: int, height: int, max_side: int = MAX_SIDE, max_pixels: int = MAX_PIXELS) -> None:
    """Raise ImageError if an image of `width`×`height` pixels is empty or exceeds the limits."""
    if min(width, height) < 1:
        raise ImageError(f"the image is empty ({width}×{height})")
    if max(width, height) > max_side or width * height > max_pixels:
        raise ImageError(f"{width}×{height} is past the limit of {max_side} pixels per side and {max_pixels} in total")


def check_photo_size(width: int, height: int) -> None:
    """Raise ImageError if an image file or array is too large even to be scaled down."""
    check_size(width, height, MAX_PHOTO_SIDE, MAX_PHOTO_PIXELS)


def check_processing_size(width: int, height: int) -> None:
    """Raise ImageError, naming `max_size`, if the network cannot run at `width`×`height` pixels."""
    try:
        check_size(width, height)
    except ImageError as error:
        raise ImageError(f"{error}: set max_size (--max-size) to scale it down") from None


def to_gray(image: Image) -> Image:
    """Convert a gray [H, W], BGR [H, W, 3] or BGRA [H, W, 4] array to [H, W] uint8, uint16, float32 or float64."""
    image = np.asarray(image)
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[..., 0]
    if image.dtype.kind not in "buif" or not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (3, 4))):
        raise ImageError(
            f"expected numbers in the shape [H, W], [H, W, 3] or [H, W, 4], not {image.dtype} {image.shape}"
        )
    check_photo_size(image.shape[1], image.shape[0])
    if image.dtype not in (np.uint8, np.uint16, np.float32, np.float64):
        image = image.astype(np.float32 if image.dtype.itemsize <= 2 else np.float64)  # without loss of precision
    if image.ndim == 2:
        return image
    if image.dtype == np.float64:  # cvtColor has no 64-bit implementation
        return np.dot(image[..., :3], BGR_WEIGHTS)
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def to_8bit(gray: Image, contrast_gain: float = 1) -> GrayImage:
    """Map the values in use in `gray`, a result of `to_gray`, onto 0 to 255.

    An 8-bit image is stretched by at most `contrast_gain`. A deeper one is mapped linearly, unless most of its range
    is nearly empty, as it is beside a hot object in a thermal image.
    """
    if gray.dtype == np.uint8 and contrast_gain == 1:
        return np.asarray(gray, np.uint8)
    if gray.dtype.kind == "f" and not (is_finite := np.isfinite(gray)).all():
        gray = np.where(is_finite, gray, gray[is_finite].min() if is_finite.any() else gray.dtype.type(0))
    samples = _sample_value_range(gray)
    low, high = float(samples[0]), float(samples[-1])
    max_gain = {"uint8": contrast_gain, "uint16": MAX_UINT16_GAIN}.get(gray.dtype.name, np.inf)
    if gray.dtype == np.uint8:
        if high - low == 255:
            return np.asarray(gray, np.uint8)
    elif (tone_curve := _fit_tone_curve(samples, max_gain)) is not None:
        return _apply_tone_curve(gray, *tone_curve)
    gain = min(255 / (high - low), max_gain) if high > low else 0
    if gray.dtype.kind == "f":  # OpenCV's rounding overflows for values outside the range of int32
        gray = np.clip(gray, low, high)
    return np.asarray(cv2.addWeighted(gray, gain, gray, 0, 127.5 - gain * (low + high) / 2, dtype=cv2.CV_8U), np.uint8)


def _sample_value_range(gray: Image) -> Image:
    """Return sorted pixel samples without the extremes, which are dead pixels, saturated ones or no-data values."""
    low, high = cv2.minMaxLoc(gray)[:2]
    stride = int((gray.size / SAMPLE_COUNT) ** 0.5) | 1
    samples = np.sort(gray[::stride, ::stride], axis=None, kind="stable")
    if gray.dtype != np.uint8:
        samples = samples[np.greater(samples, low) & np.less(samples, high)]
    clipped_count = int(len(samples) * CLIP_FRACTION)
    if len(samples) < 2 or samples[clipped_count] == samples[-1 - clipped_count]:
        return np.array([low, high])
    return samples[clipped_count : len(samples) - clipped_count]


def _fit_tone_curve(samples: Image, max_gain: float) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None:
    """Return the input and output values of a piecewise linear curve, or None where a straight line is adequate.

    The range is cut at quantiles of the sorted `samples`. An interval that is far wider than the others holds few
    pixels per count, so its width in the output is limited. The curve departs from the line continuously, so that
    the contrast does not jump as a hot object enters the view.
    """
    indices = np.linspace(0, len(samples) - 1, QUANTILE_INTERVAL_COUNT + 1).astype(int)
    quantiles = np.unique(samples[indices]).astype(np.float64)
    widths = np.diff(quantiles)
    dense_widths = np.sort(widths)[: int(len(widths) * DENSE_INTERVAL_FRACTION)]
    if not len(dense_widths):
        return None
    min_limit = MIN_UINT16_INTERVAL_LIMIT if samples.dtype == np.uint16 else 0
    limited_widths = np.minimum(widths, max(dense_widths.sum() * MAX_INTERVAL_FRACTION, dense_widths[-1], min_limit))
    excess_widths = widths - limited_widths
    if excess_widths.sum() <= limited_widths.sum():
        return None
    excess_weight = (limited_widths.sum() / excess_widths.sum()) ** 2
    positions = np.r_[0, np.cumsum(limited_widths + excess_weight * excess_widths)]
    return quantiles, 127.5 + (positions - positions[-1] / 2) * min(255 / positions[-1], max_gain)


def _apply_tone_curve(gray: Image, inputs: NDArray[np.float64], outputs: NDArray[np.float64]) -> GrayImage:
    if gray.dtype != np.uint16:
        scale = MAX_UINT16 / (inputs[-1] - inputs[0])
        if np.median(np.diff(inputs)) * scale < 1:  # 16 bits would merge the quantiles; this is ten times slower
            return np.interp(gray, inputs, outputs).round().astype(np.uint8)
        gray = ((np.clip(gray, float(inputs[0]), float(inputs[-1])) - float(inputs[0])) * float(scale)).astype(
            np.uint16
        )
        inputs = (inputs - inputs[0]) * scale
    lookup_table = np.interp(np.arange(MAX_UINT16 + 1), inputs, outputs).round().astype(np.uint8)
    return lookup_table.take(np.asarray(gray, np.uint16))


def resize_image(gray: GrayImage, size: Size) -> GrayImage:
    """Resize `gray` to `size` (width, height) by bilinear interpolation."""
    return np.asarray(cv2.resize(gray, size), np.uint8)


def is_flat(gray: GrayImage) -> bool:
    """Return whether every pixel of `gray` has the same value."""
    return bool(gray[0, 0] == gray[-1, -1] and gray.min() == gray.max())


def rotate_upright(image: Image, orientation: int) -> Image:
    """Return the stored [H, W] `image` as a viewer shows it, given its EXIF `orientation` (1 to 8)."""
    if orientation == 1:
        return image
    transpose, flip_x, flip_y = ORIENTATIONS[orientation]
    image = cv2.transpose(image) if transpose else image
    return cv2.flip(image, -1 if flip_x and flip_y else int(flip_x)) if flip_x or flip_y else image


def rotate_to_stored(image: Image, orientation: int) -> Image:
    """Invert `rotate_upright`."""
    return rotate_upright(image, INVERSE_ORIENTATIONS.get(orientation, orientation))


def to_stored_coordinates(keypoints: NDArray[np.float32], orientation: int, stored_size: Size) -> NDArray[np.float32]:
    """Map [N, 2] (x, y) `keypoints` of the upright image to pixels of the stored image, of `stored_size`."""
    transpose, flip_x, flip_y = ORIENTATIONS[orientation]
    last_pixel = np.array(stored_size[::-1] if transpose else stored_size, np.float32) - 1
    points = np.where([flip_x, flip_y], last_pixel - keypoints, keypoints)
    return np.ascontiguousarray(points[:, ::-1] if transpose else points, np.float32)


def load_mask(mask: str | Image) -> GrayImage:
    """Return an [H, W] mask that is 255 where keypoints are allowed, from an array or the path of an image file.

    An array allows its nonzero pixels. A file allows those above half its maximum, which tolerates JPEG ringing.
    """
    if not isinstance(mask, str):
        return np.where(to_gray(mask) != 0, np.uint8(255), np.uint8(0))
    try:
        data = np.fromfile(Path(mask).expanduser(), np.uint8)
        pixels = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
    except (OSError, RuntimeError, ValueError, cv2.error):  # RuntimeError: ~name of an unknown user
        pixels = None
    if pixels is None:
        raise ImageError(f"the mask {mask} is missing, or not an image")
    gray = to_gray(pixels)
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        gray = np.where(pixels[..., 3] > 0, gray, 0)  # transparent pixels are masked
    if not gray.any():
        raise ImageError(f"the mask {mask} is all black: keypoints are kept where it is white")
    return np.where(np.greater(gray, gray.max() / 2), np.uint8(255), np.uint8(0))


def fit_mask(mask: GrayImage, image_size: Size, size: Size) -> GrayImage:
    """Resize the `mask` of an image of `image_size` to `size`. A pixel is allowed only if its entire area is."""
    (width, height), (mask_height, mask_width) = image_size, mask.shape
    if abs(mask_width * height - mask_height * width) > max(width, height):
        raise ImageError(
            f"the mask is {mask_width}×{mask_height}, which is not the shape of the {width}×{height} image"
        )
    if (mask_width, mask_height) == size:
        return mask
    return (cv2.resize(mask, size, interpolation=cv2.INTER_AREA) == 255).view(np.uint8)
