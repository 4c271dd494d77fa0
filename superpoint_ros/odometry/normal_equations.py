"""The normal equations of bundle adjustment (Triggs et al., Bundle Adjustment: A Modern Synthesis, 2000).

A landmark is (x/z, y/z, 1/z) in a fixed anchor frame, and a measurement is the same three values in the observing
camera. This inverse-depth form (Civera et al., T-RO 2008) is nearly linear, also for distant points.

The unknowns are the landmarks, a translation and a rotation for each of K cameras, and the disparity offset. A matrix
over the last two has 6K + 2 columns, of which the last is the right-hand side.
"""

from typing import Any

import numpy as np

from superpoint_ros.core.kernels.jit import inlined, kernel

MIN_DEPTH_RATIO = 0.01  # a landmark's depth in a camera over its depth in its anchor; below this it is not in front
CAUCHY_SCALE = 2.5  # standard deviations
DAMPING = 1e-6  # keeps the system regular when a camera has no measurement left


@inlined
def _dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _transform_landmark(transform: Any, landmark: Any, axis: int) -> Any:
    """Return one coordinate of the landmark in the camera, divided by its depth in the anchor."""
    row = transform[axis]
    return row[0] * landmark[0] + row[1] * landmark[1] + row[2] + row[3] * landmark[2]


@inlined
def _differentiate_by_landmark(transform: Any, source: int, predicted: Any, a: Any, b: Any) -> Any:
    dz = transform[2, source]
    return (
        a * (transform[0, source] - predicted[0] * dz),
        a * (transform[1, source] - predicted[1] * dz),
        b * ((source == 3) - predicted[2] * dz),
    )


@inlined
def _linearize_measurement(transform: Any, landmark: Any, depth_ratio: Any, measurement: Any, sensor: Any) -> Any:
    """Return the errors in standard deviations, and the whitened, robustly weighted columns of the Jacobian.

    The columns are tuples: three for the landmark, and eight for the camera, the disparity offset and the residual.
    """
    scale, image_precision, depth_precision = 1 / depth_ratio, sensor[0], sensor[1] * (measurement[4] > 0)
    x = _transform_landmark(transform, landmark, 0) * scale
    y = _transform_landmark(transform, landmark, 1) * scale
    w = landmark[2] * scale
    ex = (measurement[0] - x) * measurement[3] * image_precision
    ey = (measurement[1] - y) * measurement[3] * image_precision
    ew = ((measurement[2] - w) * measurement[4] + sensor[2]) * depth_precision

    # A wrong depth leaves the image position usable; a wrong image position invalidates both.
    image_factor = 1 / np.sqrt(1 + (ex * ex + ey * ey) * CAUCHY_SCALE**-2)
    depth_factor = image_factor / np.sqrt(1 + ew * ew * CAUCHY_SCALE**-2)
    a, b = measurement[3] * image_precision * image_factor, measurement[4] * depth_precision * depth_factor
    landmark_columns = (
        _differentiate_by_landmark(transform, 0, (x, y, w), a * scale, b * scale),
        _differentiate_by_landmark(transform, 1, (x, y, w), a * scale, b * scale),
        _differentiate_by_landmark(transform, 3, (x, y, w), a * scale, b * scale),
    )
    camera_columns = (
        (a * w, 0.0, 0.0),
        (0.0, a * w, 0.0),
        (-a * w * x, -a * w * y, -b * w * w),
        (-a * x * y, -a * (1 + y * y), -b * w * y),
        (a * (1 + x * x), a * x * y, b * w * x),
        (-a * y, a * x, 0.0),
        (0.0, 0.0, -depth_precision * depth_factor),
        (ex * image_factor, ey * image_factor, ew * depth_factor),
    )
    return (ex, ey, ew), landmark_columns, camera_columns


@inlined
def _add_products(column: Any, columns: Any, row: Any, offset: int, tail: int) -> None:
    """Add the products of `column` with the eight `columns` to `row`: six from `offset`, and two from `tail`."""
    start, end = np.uint32(offset), np.uint32(tail)  # unsigned, to spare Numba's test for negative indices
    row[start] += _dot(column, columns[0])
    row[start + np.uint32(1)] += _dot(column, columns[1])
    row[start + np.uint32(2)] += _dot(column, columns[2])
    row[start + np.uint32(3)] += _dot(column, columns[3])
    row[start + np.uint32(4)] += _dot(column, columns[4])
    row[start + np.uint32(5)] += _dot(column, columns[5])
    row[end] += _dot(column, columns[6])
    row[end + np.uint32(1)] += _dot(column, columns[7])


@inlined
def _factorize(matrix: Any) -> Any:
    """Return the Cholesky factor of a positive definite 3×3 `matrix` by rows, with reciprocals on the diagonal."""
    d0 = 1 / np.sqrt(matrix[0, 0])
    l10, l20 = matrix[1, 0] * d0, matrix[2, 0] * d0
    d1 = 1 / np.sqrt(max(matrix[1, 1] - l10 * l10, 1e-12))
    l21 = (matrix[2, 1] - l20 * l10) * d1
    return d0, l10, d1, l20, l21, 1 / np.sqrt(max(matrix[2, 2] - l20 * l20 - l21 * l21, 1e-12))


@kernel
def accumulate_normal_equations(
    transforms: Any, anchors: Any, landmarks: Any, prior_means: Any, prior_information: Any, rows: Any,
    measurements: Any, sensor: Any, system: Any, coupling: Any, information: Any, errors: Any,
) -> None:  # fmt: skip
    """Linearize all measurements.

    `transforms` [A, K, 4, 4] maps each anchor to each camera. `sensor` holds the two reciprocal noise deviations and
    the disparity offset. The other inputs are as in `adjust_bundle`. The outputs are:

    - `system` [6K + 1, 6K + 2], zero on entry: the cameras' block.
    - `coupling` [L, 3, 6K + 2]: each landmark's block, divided by the Cholesky factor of its `information`, so that
      the Schur complement is `system` minus the product of `coupling` with itself.
    - `information` [L, 3, 3] and `errors` [L, K, 3], as in Solution.
    """
    tail = 6 * rows.shape[1]
    for index in range(len(landmarks)):
        landmark, mean = (landmarks[index, 0], landmarks[index, 1], landmarks[index, 2]), prior_means[index]
        hessian, block = information[index], coupling[index]
        prior_error = mean[0] - landmark[0], mean[1] - landmark[1], mean[2] - landmark[2]
        for i in range(3):
            for column in range(tail + 1):
                block[i, column] = 0
            block[i, tail + 1] = _dot(prior_information[index, i], prior_error)
            for j in range(3):
                hessian[i, j] = prior_information[index, i, j]

        for camera in range(rows.shape[1]):
            if rows[index, camera] < 0:
                continue
            transform, error, offset = transforms[anchors[index], camera], errors[index, camera], 6 * camera
            depth_ratio = _transform_landmark(transform, landmark, 2)
            if not depth_ratio > MIN_DEPTH_RATIO:
                error[0] = error[1] = error[2] = np.inf
                continue
            (error[0], error[1], error[2]), landmark_columns, columns = _linearize_measurement(
                transform, landmark, depth_ratio, measurements[rows[index, camera]], sensor
            )
            for i in range(3):
                _add_products(landmark_columns[i], columns, block[i], offset, tail)
                for j in range(3):
                    hessian[i, j] += _dot(landmark_columns[i], landmark_columns[j])
            for i in range(6):
                _add_products(columns[i], columns, system[offset + i], offset, tail)
            system[tail, tail] += _dot(columns[6], columns[6])
            system[tail, tail + 1] += _dot(columns[6], columns[7])

        d0, l10, d1, l20, l21, d2 = _factorize(hessian)
        for column in range(tail + 2):
            first = block[0, column] * d0
            second = (block[1, column] - l10 * first) * d1
            block[2, column] = (block[2, column] - l20 * first - l21 * second) * d2
            block[0, column], block[1, column] = first, second

    for i in range(tail + 1):
        system[tail, i] = system[i, tail]
        system[i, i] += DAMPING


@inlined
def _update_pose(pose: Any, step: Any) -> None:
    """Premultiply `pose` by the translation and rotation `step` [6]. The Cayley transform keeps it orthonormal."""
    x, y, z = step[3] / 2, step[4] / 2, step[5] / 2
    scale = 2 / (1 + x * x + y * y + z * z)
    for column in range(4):
        a, b, c = pose[0, column], pose[1, column], pose[2, column]
        u, v, w = y * c - z * b, z * a - x * c, x * b - y * a
        pose[0, column] += scale * (u + y * w - z * v) + step[0] * pose[3, column]
        pose[1, column] += scale * (v + z * u - x * w) + step[1] * pose[3, column]
        pose[2, column] += scale * (w + x * v - y * u) + step[2] * pose[3, column]


@kernel
def apply_step(step: Any, coupling: Any, information: Any, landmarks: Any, camera_from_world: Any) -> None:
    """Apply the cameras' `step` [6K + 1] to `camera_from_world` [K, 4, 4], and back-substitute it into `landmarks`."""
    for camera in range(len(camera_from_world)):
        _update_pose(camera_from_world[camera], step[6 * camera :])
    for index in range(len(landmarks)):
        block = coupling[index]
        first, second, third = block[0, len(step)], block[1, len(step)], block[2, len(step)]
        for column in range(len(step)):
            first -= block[0, column] * step[column]
            second -= block[1, column] * step[column]
            third -= block[2, column] * step[column]
        d0, l10, d1, l20, l21, d2 = _factorize(information[index])
        third *= d2
        second = (second - l21 * third) * d1
        landmarks[index, 0] += (first - l10 * second - l20 * third) * d0
        landmarks[index, 1] += second
        landmarks[index, 2] += third
