"""The noise and the bias of the measurements. Both are estimated online, because they differ widely between sensors."""

from dataclasses import dataclass, replace

import numpy as np

from superpoint_ros.datatypes import Matrix

IMAGE_NOISE_LIMITS, DISPARITY_NOISE_LIMITS = (0.4, 1.5), (0.2, 20.0)  # pixels
# Standard deviation per median absolute residual. That is 1.48 for a Gaussian, but the fit absorbs part of each error,
# and a point's depth errors are correlated over time, above all in stereo, so that they do not average out.
IMAGE_MEDIAN_FACTOR, DEPTH_MEDIAN_FACTOR, STEREO_MEDIAN_FACTOR = 2.2, 2.5, 4.0
ADAPTATION_RATE = 0.3
MIN_SAMPLES = 10


@dataclass(frozen=True)
class SensorModel:
    """All values are in pixels of the network's input.

    Attributes:
        image_noise: The standard deviation of an image coordinate.
        disparity_noise: That of a disparity.
        disparity_offset: What every measured disparity lacks. A stereo pair that has turned slightly about the vertical
            axis since its calibration has one, which no epipolar test reveals and which scales the trajectory.
    """

    image_noise: float = 0.6
    disparity_noise: float = 1.0
    disparity_offset: float = 0.0

    def adapt_noise(self, image_errors: Matrix, depth_errors: Matrix, is_stereo: bool) -> "SensorModel":
        """Return a model whose noise is nearer to the spread of one frame's residuals, given in standard deviations."""
        factor = STEREO_MEDIAN_FACTOR if is_stereo else DEPTH_MEDIAN_FACTOR
        return replace(
            self,
            image_noise=_adapt_deviation(self.image_noise, image_errors, IMAGE_MEDIAN_FACTOR, IMAGE_NOISE_LIMITS),
            disparity_noise=_adapt_deviation(self.disparity_noise, depth_errors, factor, DISPARITY_NOISE_LIMITS),
        )


def _adapt_deviation(deviation: float, errors: Matrix, median_factor: float, limits: tuple[float, float]) -> float:
    if errors.size < MIN_SAMPLES:
        return deviation
    median = float(np.partition(np.abs(errors).ravel(), errors.size // 2)[errors.size // 2])
    return min(max(deviation * (median * median_factor) ** ADAPTATION_RATE, limits[0]), limits[1])
