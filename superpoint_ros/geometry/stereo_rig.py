"""The geometry of a stereo pair: rectification, triangulation, and a test of the calibration against matches."""

import numpy as np

from superpoint_ros.datatypes import Floats, Indices, Matrix
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.geometry.pose import validate_pose

MIN_RAY_Z = 0.01
MIN_DISPARITY = 0.5  # pixels; less is within the noise, and its depth could be anything
MIN_CONSISTENT_RATIO = 0.5  # of the matches, which must lie on their epipolar lines
MAX_NEGATIVE_RATIO = 0.25  # of those, which may lie beyond infinity
MAX_BIAS = 0.6  # times max_error: the systematic part of the epipolar errors. KITTI's calibration reaches 0.35
# With a bare baseline, parallel cameras are an assumption, and a toe-in shows only as a small epipolar error.
MAX_ASSUMED_BIAS = 0.45
MIN_BIAS_MATCHES = 30
NOISE_ENERGY = 22.5  # the 99.9th percentile of chi-squared with six degrees of freedom
RECTIFIED_ERROR_RATIO = 0.7  # the images are rectified if their pixel rows agree this much better than calibrated ones


class StereoRig:
    """Two calibrated cameras. The arguments are those of StereoMatcher.

    Attributes:
        cameras: Left and right.
        baseline: Meters between them.
        rotations: For each camera, the 3×3 rotation into a common frame whose x axis points from left to right.
    """

    def __init__(self, left: Camera, right: Camera, baseline: float = 0, right_from_left: Matrix | None = None) -> None:
        self.cameras = left, right
        offset = np.array([right.baseline - left.baseline, right.vertical_baseline - left.vertical_baseline, 0.0])
        self._is_assumed_parallel = right_from_left is None and not offset.any()
        rotations: tuple[Matrix, Matrix]
        if right_from_left is not None:
            pose = validate_pose(right_from_left)
            offset, rotations = -pose[:3, :3].T @ pose[:3, 3], (np.eye(3), pose[:3, :3].T)
            self.baseline = float(np.linalg.norm(offset))
        else:
            rotations = left.rectification, right.rectification
            self.baseline = baseline or float(np.linalg.norm(offset))
        if not 0 < self.baseline < np.inf:
            raise InputError(
                f"the stereo baseline is {self.baseline:g}: set baseline or right_from_left, "
                "or check that the right camera_info has a negative P[3] or P[7]"
            )
        alignment = _align_with_x_axis(np.array([1.0, 0, 0]) if self._is_assumed_parallel else offset)
        self.rotations = alignment @ rotations[0], alignment @ rotations[1]
        self._pixel_row_axis = int(abs(offset[0]) >= abs(offset[1]))

    def compute_rays(self, side: int, pixels: Matrix) -> Matrix:
        """Return [N, 3] unit rays in the common frame, for [N, 2] `pixels` of camera `side` (0: left, 1: right)."""
        return self.cameras[side].compute_rays(pixels) @ self.rotations[side].T

    def triangulate(
        self, left_rays: Matrix, right_rays: Matrix, max_error: float, min_disparity: float
    ) -> tuple[Floats, Floats, Indices]:
        """Intersect pairs of [N, 3] rays in the common frame. Both thresholds are in pixels.

        Returns:
            [M, 3] meters in the left camera's frame, [M] disparities, and the [M] rows that gave them: those within
            `max_error` of their epipolar line, with at least `min_disparity`.
        """
        errors, disparities = self._compare_rays(left_rays, right_rays)
        rows = np.flatnonzero((np.abs(errors) <= max_error) & (disparities >= min_disparity))
        depths = self.cameras[0].focal * self.baseline / disparities[rows]
        points = left_rays[rows] * (depths / left_rays[rows, 2])[:, None] @ self.rotations[0]
        return points.astype(np.float32), disparities[rows].astype(np.float32), rows

    def check_calibration(self, pixels: tuple[Matrix, Matrix], rays: tuple[Matrix, Matrix], max_error: float) -> None:
        """Raise InputError if matches that were found without the calibration contradict it.

        Args:
            pixels: The matches' [N, 2] positions in the left and the right image.
            rays: Their [N, 3] rays in the common frame.
            max_error: The epipolar tolerance in pixels.
        """
        errors, disparities = self._compare_rays(*rays)
        median_error, offsets = float(np.median(np.abs(errors))), pixels[0] - pixels[1]
        is_near = np.abs(errors) < 2 * max_error
        max_bias = max_error * (MAX_ASSUMED_BIAS if self._is_assumed_parallel else MAX_BIAS)
        is_biased = _estimate_bias(rays[0][is_near], errors[is_near]) > max_bias
        pixel_row_error = float(np.median(np.abs(offsets[:, self._pixel_row_axis])))
        is_rectified = pixel_row_error < min(RECTIFIED_ERROR_RATIO * median_error - 0.02, MAX_BIAS * max_error)
        is_rectified &= not self._is_assumed_parallel or any(camera.distortion.any() for camera in self.cameras)
        is_off_line = np.mean(np.abs(errors) <= max_error) < MIN_CONSISTENT_RATIO
        if is_rectified and np.median(np.hypot(*offsets.T)) > max_error:
            cause = (
                f"the images are already rectified (matches lie {pixel_row_error:.2f} px from the same pixel line), "
                "and the calibration is that of raw images: set image_geometry to rectified"
            )
        elif is_off_line or is_biased:
            cause = self._explain_epipolar_errors(float(np.median(np.abs(disparities))) < median_error / 4)
        elif (negative_ratio := np.mean(disparities[is_near] < -max_error)) > MAX_NEGATIVE_RATIO:
            raise InputError(
                f"the stereo calibration disagrees with the images: {negative_ratio:.0%} of {len(errors)} matches have "
                "a negative disparity; check that left and right are not swapped, and the sign of the baseline"
            )
        else:
            return
        raise InputError(
            f"the stereo calibration disagrees with the images: {len(errors)} matches lie a median of "
            f"{median_error:.2f} px from their epipolar lines (max_error: {max_error:g} px); {cause}"
        )

    def _explain_epipolar_errors(self, is_perpendicular: bool) -> str:
        if not self._is_assumed_parallel:
            return (
                "check image_geometry (raw or rectified), the order of the cameras, and that the calibration is current"
            )
        if is_perpendicular:
            return "baseline alone means cameras side by side: give a vertical rig by P[7] or right_from_left"
        return "baseline alone means parallel cameras: give their relative pose by R and P or by right_from_left"

    def _compare_rays(self, left_rays: Matrix, right_rays: Matrix) -> tuple[Matrix, Matrix]:
        """Return signed epipolar errors and disparities in pixels. A ray that points backwards has disparity 0."""
        (x0, y0, z0), (x1, y1, z1), focal = left_rays.T, right_rays.T, self.cameras[0].focal
        errors = (y0 * z1 - z0 * y1) * focal / np.maximum(np.hypot(y0, z0), 1e-9)
        disparities = (x0 / np.maximum(z0, MIN_RAY_Z) - x1 / np.maximum(z1, MIN_RAY_Z)) * focal
        return errors, np.where(np.minimum(z0, z1) > MIN_RAY_Z, disparities, 0)


def _align_with_x_axis(direction: Matrix) -> Matrix:
    """Return the rotation that takes `direction` to the x axis, and keeps the z axis as close as possible."""
    y_axis = np.array([-direction[1], direction[0], 0])
    if not y_axis.any():
        raise InputError("right_from_left places one camera on the optical axis of the other, which is no stereo pair")
    x_axis, y_axis = direction / np.linalg.norm(direction), y_axis / np.linalg.norm(y_axis)
    return np.array([x_axis, y_axis, np.cross(x_axis, y_axis)])


def _estimate_bias(rays: Matrix, errors: Matrix) -> float:
    """Return the RMS of a quadratic fit to the errors, less what noise could contribute to it."""
    if len(errors) < MIN_BIAS_MATCHES:
        return 0
    x, y = rays[:, 0], rays[:, 1]
    basis = np.linalg.qr(np.column_stack([np.ones(len(x)), x, y, x * x, y * y, x * y]))[0]
    energy = np.square(errors @ basis).sum()
    noise_variance = (errors @ errors - energy) / (len(errors) - basis.shape[1])
    return float(np.sqrt(max(energy - NOISE_ENERGY * noise_variance, 0) / len(errors)))
