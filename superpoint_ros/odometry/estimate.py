"""The odometry's result, and the propagation of its uncertainty."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from superpoint_ros.datatypes import Matrix

# The solver's covariance assumes independent errors and an exact calibration. These terms cover the rest.
SOLVER_DEVIATION_FACTOR = 3.0
TRANSLATION_DRIFT = 0.02  # meters per meter
ROTATION_DRIFT = 0.02  # radians per radian
HEADING_DRIFT = 5e-4  # radians per meter


@dataclass(frozen=True, eq=False)
class OdometryEstimate:
    """The pose of one frame.

    Attributes:
        pose: [4, 4], from the camera's optical frame to the world, which is the first camera's optical frame. Meters.
        covariance: [6, 6] of the position and of the rotation about the world's axes, in meters and radians.
        velocity: [6] linear and angular velocity since the previous frame, per second and in the camera's frame. None
            if that frame has no pose or no earlier stamp.
        velocity_covariance: [6, 6], or None with `velocity`.
        inlier_count: Number of 3-D points that agree with the pose.
        is_keyframe: Whether this frame was added to the window.
    """

    pose: Matrix
    covariance: Matrix
    velocity: Matrix | None
    velocity_covariance: Matrix | None
    inlier_count: int
    is_keyframe: bool


def invert_matrix(matrix: Matrix) -> Matrix:
    """Return the inverse of a small regular `matrix`, in a fraction of NumPy's time."""
    return np.asarray(cv2.invert(matrix)[1])


def compute_motion(start: Matrix, end: Matrix) -> Matrix:
    """Return the translation and the rotation vector [6] from pose `start` to pose `end`, in the frame of `end`."""
    step = invert_matrix(end) @ start
    return -np.concatenate([step[:3, 3], cv2.Rodrigues(step[:3, :3])[0].ravel()], dtype=np.float64)


def measure_motion(motion: Matrix) -> tuple[float, float]:
    """Return the distance and the angle of `motion` [6]."""
    values = motion.tolist()
    return math.hypot(*values[:3]), math.hypot(*values[3:])


def compute_motion_covariance(motion: Matrix, information: Matrix) -> Matrix:
    """Return the covariance [6, 6] of `motion` [6], from the solver's `information` [6, 6] and the drift terms."""
    covariance, (distance, angle) = SOLVER_DEVIATION_FACTOR**2 * invert_matrix(information), measure_motion(motion)
    covariance.flat[::7] += [(TRANSLATION_DRIFT * distance) ** 2] * 3 + [
        (ROTATION_DRIFT * angle + HEADING_DRIFT * distance) ** 2
    ] * 3
    return covariance


def transform_covariance(covariance: Matrix, rotation: Matrix, offset: Matrix) -> Matrix:
    """Return a rigid body's `covariance` [6, 6] for the point at `offset` [3], then with axes rotated by `rotation`."""
    jacobian = compute_motion_jacobian(rotation, offset)
    result = jacobian @ covariance @ jacobian.T
    return (result + result.T) / 2


def compute_motion_jacobian(rotation: Matrix, offset: Matrix) -> Matrix:
    """Return the matrix [6, 6] that moves a small motion or a twist to the point `offset`, and then rotates it."""
    x, y, z = offset.tolist()
    jacobian = np.zeros((6, 6))
    jacobian[:3, :3] = jacobian[3:, 3:] = rotation
    jacobian[:3, 3:] = rotation @ np.array([[0, z, -y], [-z, 0, x], [y, -x, 0]])
    return jacobian
