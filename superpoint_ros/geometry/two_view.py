"""Robust estimation of the geometry between two views."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from superpoint_ros.datatypes import Floats, Mask, Matrix
from superpoint_ros.geometry.kernels.fundamental import fit_fundamental
from superpoint_ros.geometry.kernels.rays import compute_line_errors, compute_lines
from superpoint_ros.geometry.ray_projection import RayProjection

MIN_FIT_POINTS = 8
MAX_FIT_POINTS = 160  # more cost time and change little
MIN_RAY_Z = 0.25  # rays closer to the image plane are excluded from a fit, but are still tested
CONFIDENCE = 0.999
EPIPOLAR_ITERATIONS = 300
HOMOGRAPHY_ITERATIONS = 30  # a homography is used only at a high inlier ratio, where these suffice
TRANSFER_TOLERANCE = 2.0  # times max_error: a transfer error has two dimensions, an epipolar error one
MIN_DISTORTION_POINTS = 40
DISTORTION_ITERATIONS = 8
CORNER_DISTORTIONS = (-0.12, -0.22, -0.32, -0.45)  # the division model's term at the farthest point
DISTORTION_COST_RATIO = 0.8  # the reduction in cost that justifies a distortion parameter

Fit = tuple[Matrix, NDArray[np.uint8] | None]  # a 3×3 matrix and OpenCV's inlier mask, or NaN and None


@dataclass(frozen=True, eq=False)
class TwoViewModel:
    """A relation between the rays of two views.

    Attributes:
        projection: Defines the points and rays of both views.
        matrix: 3×3. A homography if `is_planar`; otherwise `ray1 @ matrix @ ray0` is 0. NaN if the fit failed.
        max_error: The inlier threshold for the distance from an epipolar line, in points.
    """

    projection: RayProjection
    matrix: Matrix
    is_planar: bool
    max_error: float

    def transfer_points(self, points0: Floats) -> Floats:
        """Map [N, 2] points to the second view by the homography."""
        return self.projection.project_rays(self.projection.compute_rays(points0) @ self.matrix.T.astype(np.float32))

    def compute_lines(self, points0: Floats) -> Floats:
        """Return [N, 3] epipolar lines in the second view, whose product with a ray is its error over `max_error`."""
        lines = np.empty((len(points0), 3), np.float32)
        compute_lines(self.matrix, points0, self.projection.lens, self.max_error, lines)
        return lines

    def compute_errors(self, points0: Floats, points1: Floats) -> Floats:
        """Return the [N] errors of matches, scaled so that inliers are below 1."""
        if self.is_planar:
            return np.hypot(*(self.transfer_points(points0) - points1).T) / (TRANSFER_TOLERANCE * self.max_error)
        errors = np.empty(len(points0), np.float32)
        compute_line_errors(self.matrix, points0, points1, self.projection.lens, self.max_error, errors)
        return errors

    def find_inliers(self, points0: Floats, points1: Floats) -> Mask:
        """Return which of the matches from [N, 2] `points0` to `points1` fit the model."""
        return self.compute_errors(points0, points1) < 1


@dataclass(frozen=True, eq=False)
class TwoViewGeometry:
    """The geometry of an image pair in undistorted pixels, with pixel centers at integers. Each matrix is 3×3 or None.

    Attributes:
        essential: None without a calibration.
        fundamental: `pixel1 @ fundamental @ pixel0` is 0.
        homography: Maps the first image to the second. None unless `is_planar`.
        is_planar: The scene is a plane or the camera only rotated, so the epipolar matrices are not unique.
    """

    essential: Matrix | None = None
    fundamental: Matrix | None = None
    homography: Matrix | None = None
    is_planar: bool = False


@dataclass(frozen=True)
class TwoViewEstimator:
    """Fits models to matches from [N, 2] `points0` to `points1` of `projection`, with `max_error` in points."""

    projection: RayProjection
    max_error: float

    def estimate_fundamental(self, points0: Floats, points1: Floats, max_points: int = MAX_FIT_POINTS) -> TwoViewModel:
        """Fit a fundamental matrix. It is the faster epipolar model, and it tolerates an inexact calibration."""
        return self._fit_fundamental(*_subsample(points0, points1, max_points), EPIPOLAR_ITERATIONS)[0]

    def estimate_epipolar(self, points0: Floats, points1: Floats) -> TwoViewModel:
        """Fit an essential matrix with RANSAC, or a fundamental matrix if there is no calibration."""
        if not self.projection.camera:
            return self.estimate_fundamental(points0, points1)
        planes, focal = self._project_to_pinhole(*_subsample(points0, points1)), self.projection.focal
        threshold = self.max_error / 2**0.5 / focal  # of the Sampson distance
        return self._make_model(fit_essential_matrix(planes[0] / focal, planes[1] / focal, threshold)[0])

    def estimate_distortion(self, points0: Floats, points1: Floats) -> "TwoViewEstimator":
        """Return an estimator with the radial distortion that best explains the matches, if there is no calibration."""
        points = _subsample(points0, points1)
        if self.projection.camera or len(points[0]) < MIN_DISTORTION_POINTS:
            return self
        squared_radius = float(np.square(np.concatenate(points)).sum(1).max())
        estimators = [
            replace(self, projection=replace(self.projection, distortion=distortion / squared_radius))
            for distortion in (0, *CORNER_DISTORTIONS)
        ]
        costs = np.array([estimator._fit_fundamental(*points, DISTORTION_ITERATIONS)[1] for estimator in estimators])
        costs[0] *= DISTORTION_COST_RATIO
        return estimators[int(costs.argmin())]

    def estimate_homography(self, points0: Floats, points1: Floats) -> TwoViewModel:
        """Fit a homography with RANSAC. The projection must have no `distortion`."""
        planes = self._project_to_pinhole(*_subsample(points0, points1))
        options = cv2.USAC_FAST, TRANSFER_TOLERANCE * self.max_error, None, HOMOGRAPHY_ITERATIONS
        matrix = _fit_matrix(cv2.findHomography, *planes, *options)[0]
        if len(planes[0]):  # the sign that keeps the rays in front of the camera
            matrix = matrix * np.sign(matrix[2, :2] @ planes[0].mean(0) + matrix[2, 2])
        return self._make_model(np.linalg.inv(self._pinhole) @ matrix @ self._pinhole, is_planar=True)

    def compute_geometry(self, model: TwoViewModel, points0: Floats, points1: Floats) -> TwoViewGeometry:
        """Express `model` in pixels. The matrices that it does not determine are fitted to its inliers, the points."""
        projection, camera = self.projection, self.projection.camera
        to_pixels = self._pinhole * projection.pixel_scale
        to_pixels[:, 2] = *projection.center, 1
        to_pixels = camera.matrix if camera else to_pixels
        to_rays, epipolar = np.linalg.inv(to_pixels), model.matrix
        if model.is_planar or model.projection.distortion:
            epipolar = self.estimate_epipolar(points0, points1).matrix
        is_valid = np.isfinite(epipolar).all()
        return TwoViewGeometry(
            essential=epipolar if camera and is_valid else None,
            fundamental=to_rays.T @ epipolar @ to_rays if is_valid else None,
            homography=to_pixels @ model.matrix @ to_rays if model.is_planar else None,
            is_planar=model.is_planar,
        )

    @property
    def _pinhole(self) -> Matrix:
        return np.diag([self.projection.focal, self.projection.focal, 1])

    def _make_model(self, matrix: Matrix, is_planar: bool = False) -> TwoViewModel:
        return TwoViewModel(self.projection, matrix, is_planar, self.max_error)

    def _project_to_pinhole(self, points0: Floats, points1: Floats) -> tuple[Floats, Floats]:
        if not self.projection.camera:
            return points0, points1
        rays0, rays1 = self.projection.compute_rays(points0), self.projection.compute_rays(points1)
        is_forward = np.minimum(rays0[:, 2], rays1[:, 2]) > MIN_RAY_Z
        rays0, rays1, focal = rays0[is_forward], rays1[is_forward], self.projection.focal
        return rays0[:, :2] / rays0[:, 2:] * focal, rays1[:, :2] / rays1[:, 2:] * focal

    def _fit_fundamental(self, points0: Floats, points1: Floats, iterations: int) -> tuple[TwoViewModel, float]:
        projection, matrices, cost = self.projection, np.full((3, 3, 3), np.nan), np.inf
        if len(points0) >= MIN_FIT_POINTS:
            rays = projection.compute_rays(points0), projection.compute_rays(points1)
            options = self.max_error / projection.focal, projection.camera is not None, iterations
            cost = fit_fundamental(*rays, options, np.arange(len(points0)), np.empty((3, 9, 9)), matrices)
        return self._make_model(matrices[0]), cost


def _subsample(points0: Floats, points1: Floats, count: int = MAX_FIT_POINTS) -> tuple[Floats, Floats]:
    if len(points0) <= count:
        return points0, points1
    rows = np.arange(0, count * len(points0), len(points0)) // count
    return points0.take(rows, 0), points1.take(rows, 0)


def fit_essential_matrix(points0: Matrix, points1: Matrix, threshold: float, is_accurate: bool = False) -> Fit:
    """Fit to [N, 2] normalized coordinates with RANSAC; `is_accurate` adds graph-cut optimization and iterations."""
    method, confidence, iterations = (cv2.USAC_FAST, CONFIDENCE, EPIPOLAR_ITERATIONS)
    if is_accurate:
        method, confidence, iterations = cv2.USAC_ACCURATE, 0.9999, 1000
    return _fit_matrix(cv2.findEssentialMat, points0, points1, np.eye(3), method, confidence, threshold, iterations)


def _fit_matrix(estimator: Callable[..., Any], plane0: Matrix, plane1: Matrix, *options: object) -> Fit:
    """On degenerate points OpenCV returns None or fails an assertion."""
    if len(plane0) >= MIN_FIT_POINTS:
        with contextlib.suppress(cv2.error):
            matrix, inliers = estimator(plane0, plane1, *options)
            if matrix is not None:
                return np.ascontiguousarray(matrix[:3], float), inliers
    return np.full((3, 3), np.nan), None
