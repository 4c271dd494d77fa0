"""LO-RANSAC (Chum, Matas and Kittler, DAGM 2003) for the fundamental matrix, with the eight-point algorithm.

OpenCV's estimators with local optimization take 5 to 12 ms for 200 matches, more than a whole frame may.
"""

from typing import Any, cast

import numba
import numpy as np

from superpoint_ros.core.kernels.jit import OPTIONS, Function, inlined, kernel
from superpoint_ros.geometry.kernels.rays import compute_line

SAMPLE_SIZE = 8
BATCH_SIZE = 12  # samples, of which the best is optimized if it beats all earlier ones
CONFIDENCE = 0.999
REFINEMENT_SCALES = (8.0, 4.0, 2.5, 1.5, 1.5)  # the support of the robust weights in each step, in thresholds
DAMPING = 1e-9  # relative to the trace of the normal equations; they are singular for a plane or a pure rotation
INVERSE_ITERATIONS = 3
MOMENTS, FACTOR, VECTORS = range(3)  # the 9×9 planes of `scratch`


def _subroutine(function: Function) -> Function:
    """Compile a function that is called from several places, where inlining would multiply the compilation time."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function))


@inlined
def _add_equation(moments: Any, row: Any, weight: float) -> None:
    for i in range(9):
        scaled = weight * row[i]
        for j in range(i + 1):
            moments[i, j] += scaled * row[j]


@inlined
def _fill_outer_product(row: Any, x: float, y: float, z: float, rays: Any, index: int) -> None:
    for j in range(3):
        row[j], row[3 + j], row[6 + j] = x * rays[index, j], y * rays[index, j], z * rays[index, j]


@_subroutine
def _factorize(scratch: Any, size: int, damping: float) -> None:
    """Cholesky factorization of the lower triangle of the moments. The factor's diagonal is stored inverted."""
    moments, factor, shift = scratch[MOMENTS], scratch[FACTOR], 0.0
    for i in range(size):
        shift += damping * moments[i, i]
    for i in range(size):
        for j in range(i + 1):
            value = moments[i, j]
            for k in range(j):
                value -= factor[i, k] * factor[j, k]
            factor[i, j] = value * factor[j, j] if j < i else 1 / np.sqrt(abs(value) + shift)


@_subroutine
def _substitute(scratch: Any, size: int, vector: Any) -> None:
    """Solve the factorized system in place."""
    factor = scratch[FACTOR]
    for i in range(size):
        for k in range(i):
            vector[i] -= factor[i, k] * vector[k]
        vector[i] *= factor[i, i]
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            vector[i] -= factor[k, i] * vector[k]
        vector[i] *= factor[i, i]


@_subroutine
def _normalize(vector: Any, size: int) -> None:
    squared_norm = 0.0
    for i in range(size):
        squared_norm += vector[i] * vector[i]
    for i in range(size):
        vector[i] *= 1 / np.sqrt(squared_norm)


@_subroutine
def _solve_null_vector(scratch: Any, size: int, vector: Any) -> None:
    """Find the least eigenvector of the moments by inverse iteration."""
    _factorize(scratch, size, 1e-14)
    for i in range(size):
        vector[i] = 1 / (i + 1.5)
    for _ in range(INVERSE_ITERATIONS):
        _substitute(scratch, size, vector)
        _normalize(vector, size)


@_subroutine
def _store_rank_two(scratch: Any, solution: Any, matrix: Any) -> None:
    """Set `matrix` to the nearest singular matrix to the 9 values of `solution`."""
    epipole = scratch[VECTORS, 2]
    for i in range(3):
        for j in range(3):
            gram = solution[i] * solution[j] + solution[i + 3] * solution[j + 3] + solution[i + 6] * solution[j + 6]
            scratch[MOMENTS, i, j] = gram
    _solve_null_vector(scratch, len(matrix), epipole)
    for i in range(3):
        product = solution[3 * i] * epipole[0] + solution[3 * i + 1] * epipole[1] + solution[3 * i + 2] * epipole[2]
        for j in range(3):
            matrix[i, j] = solution[3 * i + j] - product * epipole[j]


@_subroutine
def _compute_cost(matrix: Any, rays0: Any, rays1: Any, threshold: float, is_spherical: bool) -> tuple[float, int]:
    """Return the truncated quadratic cost of MSAC (Torr and Zisserman, CVIU 2000), and the number of inliers."""
    cost, inlier_count = 0.0, 0
    for i in range(len(rays0)):
        a, b, c, squared_norm = compute_line(matrix, (rays0[i, 0], rays0[i, 1], rays0[i, 2]), is_spherical)
        error = (a * rays1[i, 0] + b * rays1[i, 1] + c * rays1[i, 2]) ** 2 / (squared_norm * threshold * threshold)
        cost, inlier_count = cost + (error if error < 1 else 1.0), inlier_count + (error < 1)
    return cost, inlier_count


@_subroutine
def _refine(matrix: Any, rays0: Any, rays1: Any, support: float, is_spherical: bool, scratch: Any) -> None:
    """One Gauss-Newton step on the distances from the lines, with Tukey weights, along the singular matrices.

    A linear refit would minimize an algebraic error, which at small parallax draws the epipole into the image.
    """
    moments, row, step, constraint = scratch[MOMENTS], scratch[VECTORS, 0], scratch[VECTORS, 1], scratch[VECTORS, 2]
    moments[:], step[:] = 0, 0
    for i in range(len(rays0)):
        a, b, c, squared_norm = compute_line(matrix, (rays0[i, 0], rays0[i, 1], rays0[i, 2]), is_spherical)
        product = a * rays1[i, 0] + b * rays1[i, 1] + c * rays1[i, 2]
        weight, shift = 1 - product * product / (squared_norm * support * support), product / squared_norm
        if weight > 0:
            x, y, z = rays1[i, 0] - shift * a, rays1[i, 1] - shift * b, rays1[i, 2] - shift * c * is_spherical
            _fill_outer_product(row, x, y, z, rays0, i)
            weight = weight * weight / (squared_norm + 1e-3)  # the constant limits a point at the epipole
            _add_equation(moments, row, weight)
            for k in range(9):
                step[k] -= weight * product * row[k]
    trace = 0.0
    for k in range(9):  # the step must change neither the scale nor the determinant, whose gradient is the cofactors
        i, j, trace = k // 3, k % 3, trace + moments[k, k]
        i1, i2, j1, j2 = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
        row[k], constraint[k] = matrix[i, j], matrix[i1, j1] * matrix[i2, j2] - matrix[i1, j2] * matrix[i2, j1]
    _add_equation(moments, row, trace)
    _add_equation(moments, constraint, 10 * trace)
    _factorize(scratch, len(step), DAMPING)
    _substitute(scratch, len(step), step)
    for k in range(9):
        step[k] += row[k]
    _normalize(step, len(step))
    _store_rank_two(scratch, step, matrix)


@_subroutine
def _fit_sample(rays0: Any, rays1: Any, order: Any, size: int, state: int, scratch: Any, matrix: Any) -> int:
    """The eight-point algorithm on `size` matches, drawn by shuffling `order`. Returns the generator's next `state`."""
    row = scratch[VECTORS, 0]
    scratch[MOMENTS][:] = 0
    for k in range(size):
        state = state * 48271 % 2147483647  # Park and Miller's generator: the result is repeatable
        other = k + state % (len(order) - k)
        i = order[other]
        order[other], order[k] = order[k], i
        _fill_outer_product(row, np.float64(rays1[i, 0]), np.float64(rays1[i, 1]), np.float64(rays1[i, 2]), rays0, i)
        _add_equation(scratch[MOMENTS], row, 1.0)
    _solve_null_vector(scratch, len(row), row)
    _store_rank_two(scratch, row, matrix)
    return state


@inlined
def _copy_matrix(source: Any, target: Any) -> None:
    for i in range(9):
        target[i // 3, i % 3] = source[i // 3, i % 3]


@kernel
def fit_fundamental(rays0: Any, rays1: Any, options: Any, order: Any, scratch: Any, matrices: Any) -> float:
    """Fit `matrices[0]` to [N, 3] rays, N >= 8, and return its cost.

    `options` is the inlier threshold, `is_spherical` and the maximum number of samples. `order` holds 0 to N - 1,
    `scratch` is [3, 9, 9] and `matrices` [3, 3, 3]. The first hypothesis is the fit to all matches, which a dominant
    plane does not mislead as it does minimal samples.
    """
    threshold, is_spherical, sample_limit = options
    best, hypothesis, sample, count = matrices[0], matrices[1], matrices[2], len(rays0)
    best_cost = best_sample_cost = np.inf
    state, sample_count, is_first = count, 0, True  # any positive seed
    while is_first or sample_count < sample_limit:
        is_improved = False
        for _ in range(1 if is_first else BATCH_SIZE):
            state = _fit_sample(rays0, rays1, order, count if is_first else SAMPLE_SIZE, state, scratch, sample)
            cost = _compute_cost(sample, rays0, rays1, 3 * threshold, is_spherical)[0]
            if cost < best_sample_cost:
                best_sample_cost, is_improved = np.inf if is_first else cost, True
                _copy_matrix(sample, hypothesis)
        sample_count, is_first = sample_count + (0 if is_first else BATCH_SIZE), False
        if is_improved:
            for scale in REFINEMENT_SCALES:
                _refine(hypothesis, rays0, rays1, scale * threshold, is_spherical, scratch)
            cost, inlier_count = _compute_cost(hypothesis, rays0, rays1, threshold, is_spherical)
            if cost < best_cost:
                best_cost = cost
                _copy_matrix(hypothesis, best)
                needed = np.log(1 - CONFIDENCE) / np.log(1 - ((inlier_count + 1) / (count + 2)) ** SAMPLE_SIZE - 1e-9)
                sample_limit = min(sample_limit, int(needed) + 1)
    return best_cost
