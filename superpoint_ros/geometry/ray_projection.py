"""Conversion between pixels, viewing rays and the plane in which the matchers search."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from superpoint_ros.datatypes import Floats, Matrix
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.geometry.kernels.rays import interpolate_table, normalize_points, unproject_points

NOMINAL_FOCAL = 500.0
TABLE_STEP_ANGLE = 0.01  # radians; interpolation then errs by about 0.01 pixels in the corners of a wide lens


@dataclass(frozen=True)
class RayProjection:
    """Maps rays to "points": plane coordinates whose unit is one pixel of the image that the network processed.

    With a camera, points are the stereographic projection of unit rays, which is conformal and covers any field of
    view. Without one, points are scaled pixels, and rays follow the division model (Fitzgibbon, CVPR 2001).

    Attributes:
        camera: The calibration, if known.
        pixel_scale: Image pixels per network pixel.
        center: Without a camera, the pixel that becomes the origin.
        distortion: Without a camera, the division model's coefficient, per squared network pixel.
    """

    camera: Camera | None = None
    pixel_scale: float = 1.0
    center: tuple[float, float] = (0.0, 0.0)
    distortion: float = 0.0

    @cached_property
    def focal(self) -> float:
        """Points per radian, on the optical axis."""
        return self.camera.focal / self.pixel_scale if self.camera else NOMINAL_FOCAL

    @cached_property
    def lens(self) -> tuple[float, float, bool]:
        """This projection, as the kernels take it."""
        return self.focal, float(self.distortion), self.camera is not None

    def project_pixels(self, pixels: Matrix) -> Floats:
        """Convert [N, 2] pixels to points."""
        if self.camera:
            return self.project_rays(self.camera.compute_rays(pixels))
        return np.ascontiguousarray((pixels - np.array(self.center, np.float32)) / self.pixel_scale, np.float32)

    def project_rays(self, rays: Matrix) -> Floats:
        """Convert [N, 3] rays of any length to [N, 2] points. `distortion` must be 0."""
        x, y, z = rays.T
        divisors = (z + np.sqrt(x * x + y * y + z * z)) / 2 if self.camera else z
        scales = self.focal / np.maximum(divisors, 1e-6)
        return np.column_stack([x * scales, y * scales]).astype(np.float32)

    def compute_rays(self, points: Floats) -> Floats:
        """Convert [N, 2] points to [N, 3] rays, which have unit length with a camera."""
        rays = np.empty((len(points), 3), np.float32)
        unproject_points(np.ascontiguousarray(points), self.lens, rays)
        return rays

    def compute_normalized_coordinates(self, points: Floats) -> Floats:
        """Convert [N, 2] points to undistorted x/z and y/z: NaN without a camera, and from 90 degrees off the axis."""
        normalized = np.empty((len(points), 2), np.float32)
        normalize_points(np.ascontiguousarray(points), self.lens, normalized)
        return normalized


class ProjectionTable:
    """`projection.project_pixels` for a stream of frames of one `size`, from a table, which is 10 times as fast."""

    def __init__(self, projection: RayProjection, size: tuple[int, int] | None) -> None:
        self.projection, self._table = projection, None
        if projection.camera and size:
            self._step = float(np.clip(TABLE_STEP_ANGLE * projection.camera.focal, max(size) / 256, max(size) / 32))
            columns, rows = (np.arange(int(side / self._step) + 2) * self._step for side in size)
            pixels = np.stack(np.meshgrid(columns, rows), -1)
            self._table = projection.project_pixels(pixels.reshape(-1, 2)).reshape(pixels.shape)

    def project_pixels(self, pixels: Matrix) -> Floats:
        """Convert [N, 2] pixels to points."""
        if self._table is None:
            return self.projection.project_pixels(pixels)
        points = np.empty((len(pixels), 2), np.float32)
        interpolate_table(self._table, self._step, np.ascontiguousarray(pixels, np.float32), points)
        return points
