"""Gauss-Newton refinement of camera poses and landmarks."""

from dataclasses import dataclass

import cv2
import numpy as np

from superpoint_ros.datatypes import Indices, Mask, Matrix
from superpoint_ros.odometry.estimate import invert_matrix
from superpoint_ros.odometry.normal_equations import accumulate_normal_equations, apply_step
from superpoint_ros.odometry.sensor_model import SensorModel

# Priors of the disparity offset, in pixels: around 0, and around its previous value.
OFFSET_DEVIATION, OFFSET_STEP_DEVIATION = 0.5, 0.1


@dataclass(eq=False)
class Landmarks:
    """L points, each as (x/z, y/z, 1/z) in the frame of the camera that first saw it: its anchor.

    Attributes:
        coordinates: [L, 3].
        information: [L, 3, 3] inverse covariances of `coordinates`.
        anchor_indices: [L] indices into the anchor poses.
        rows: [L, K]: for each of K cameras, the row of the landmark's measurement, or -1.
        track_ids: [L] ids of the tracks that follow the landmarks.
    """

    coordinates: Matrix
    information: Matrix
    anchor_indices: Indices
    rows: Indices
    track_ids: Indices

    def __len__(self) -> int:
        return len(self.coordinates)

    def select(self, indices: Indices) -> "Landmarks":
        """Return a copy of the landmarks at `indices`."""
        return Landmarks(*(array.take(indices, axis=0) for array in vars(self).values()))

    def concatenate(self, other: "Landmarks") -> "Landmarks":
        """Return these landmarks, followed by `other`."""
        return Landmarks(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `adjust_bundle`. The information and the errors are from the last linearization.

    Attributes:
        poses: [K, 4, 4], camera to world.
        coordinates: [L, 3].
        disparity_offset: As in SensorModel.
        landmark_information: [L, 3, 3], given the poses.
        pose_information: [6K, 6K] of each camera's translation and rotation, in its own frame.
        errors: [L, K, 3] in standard deviations. NaN without a measurement, and infinite behind a camera.
    """

    poses: Matrix
    coordinates: Matrix
    disparity_offset: float
    landmark_information: Matrix
    pose_information: Matrix
    errors: Matrix

    def find_outliers(self, threshold: float) -> Mask:
        """Return [L, K]: whether an image position is more than `threshold` standard deviations off."""
        return self.errors[..., 0] ** 2 + self.errors[..., 1] ** 2 > threshold**2


def adjust_bundle(
    poses: Matrix,
    anchors: Matrix,
    landmarks: Landmarks,
    measurements: Matrix,
    sensor: SensorModel,
    *,
    fixed_count: int,
    iterations: int,
    estimate_offset: bool = False,
) -> Solution:
    """Minimize the robust reprojection and inverse-depth errors over the poses and the landmarks.

    Args:
        poses: [K, 4, 4] initial poses, camera to world.
        anchors: [A, 4, 4] anchor poses. They only define the landmarks' coordinates, and are not variables.
        landmarks: The initial values and, through `information`, a Gaussian prior around them.
        measurements: [M, 5], as in Observations.
        sensor: Their noise and bias.
        fixed_count: Number of leading poses that are held constant.
        iterations: Number of Gauss-Newton steps.
        estimate_offset: Whether the disparity offset is a variable too.
    """
    camera_count, landmark_count, tail = len(poses), len(landmarks), 6 * len(poses)
    free = np.s_[6 * fixed_count : tail + estimate_offset]
    camera_from_world, coordinates = np.array([invert_matrix(pose) for pose in poses]), landmarks.coordinates.copy()
    coupling, information = np.empty((landmark_count, 3, tail + 2)), np.empty((landmark_count, 3, 3))
    flat_coupling, errors = coupling.reshape(-1, tail + 2), np.full((landmark_count, camera_count, 3), np.nan)
    parameters = np.array([1 / sensor.image_noise, 1 / sensor.disparity_noise, sensor.disparity_offset])
    step = np.zeros(tail + 1)
    for _ in range(iterations):
        system = np.zeros((tail + 1, tail + 2))
        accumulate_normal_equations(
            camera_from_world @ anchors[:, None], landmarks.anchor_indices, coordinates, landmarks.coordinates,
            landmarks.information, landmarks.rows, measurements, parameters, system, coupling, information, errors,
        )  # fmt: skip
        system -= (flat_coupling.T @ flat_coupling)[:-1]
        if estimate_offset:
            _add_offset_priors(system, parameters[2], sensor.disparity_offset)
        step[free] = cv2.solve(system[free, free], system[free, -1:], flags=cv2.DECOMP_CHOLESKY)[1].ravel()
        apply_step(step, coupling, information, coordinates, camera_from_world)
        parameters[2] += step[tail]
    poses = np.array([invert_matrix(pose) for pose in camera_from_world])
    return Solution(poses, coordinates, float(parameters[2]), information, system[:tail, :tail], errors)


def _add_offset_priors(system: Matrix, offset: float, previous_offset: float) -> None:
    for mean, deviation in ((0.0, OFFSET_DEVIATION), (previous_offset, OFFSET_STEP_DEVIATION)):
        system[-1, -2:] += deviation**-2, deviation**-2 * (mean - offset)
