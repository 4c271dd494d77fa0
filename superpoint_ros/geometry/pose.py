"""SE(3) poses as 4×4 matrices. `a_from_b` maps coordinates in frame b to frame a."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from superpoint_ros.datatypes import Matrix
from superpoint_ros.errors import InputError
from superpoint_ros.text_files import read_rows

UNIT_TOLERANCE = 0.01  # for a quaternion's norm and a rotation's orthogonality, which files round


def make_pose(rotation: ArrayLike, position: ArrayLike) -> Matrix:
    """Return the 4×4 pose with the 3×3 `rotation` and the 3-vector `position`."""
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, np.ravel(position)
    return pose


def invert_pose(pose: Matrix) -> Matrix:
    """Return the 4×4 inverse of a 3×4 or 4×4 `pose`."""
    return make_pose(pose[:3, :3].T, -pose[:3, :3].T @ pose[:3, 3])


def is_valid_pose(position: ArrayLike, xyzw: ArrayLike) -> NDArray[np.bool_]:
    """Return whether each `position` [..., 3] is finite and each quaternion `xyzw` [..., 4] has unit norm."""
    norm = np.linalg.norm(np.asarray(xyzw, float), axis=-1)
    return (abs(norm - 1) < UNIT_TOLERANCE) & np.isfinite(position).all(axis=-1)


def make_pose_from_quaternion(position: ArrayLike, xyzw: ArrayLike) -> Matrix:
    """Return a 4×4 pose from `position` [3] and the quaternion `xyzw` [4], or [N, 4, 4] from [N, 3] and [N, 4]."""
    from scipy.spatial.transform import Rotation

    if not np.all(is_valid_pose(position, xyzw)):
        raise InputError("expected a finite position and a unit quaternion")
    poses = np.tile(np.eye(4), (*np.shape(position)[:-1], 1, 1))
    poses[..., :3, :3], poses[..., :3, 3] = Rotation.from_quat(np.array(xyzw, float)).as_matrix(), position
    return poses


def get_quaternion(pose: Matrix) -> Matrix:
    """Return the rotation of `pose` [4, 4] or [N, 4, 4] as (x, y, z, w), with w ≥ 0."""
    from scipy.spatial.transform import Rotation

    xyzw = Rotation.from_matrix(np.array(pose[..., :3, :3], float)).as_quat()
    return np.where(xyzw[..., 3:] < 0, -xyzw, xyzw)


def load_pose(path: str) -> Matrix:
    """Return the 3×4 pose in the text file `path`, which holds a 4×4 or 3×4 matrix in row-major order."""
    try:
        file = Path(path).expanduser()
    except RuntimeError as error:  # ~name of an unknown user
        raise InputError(f"cannot read {path}: {error}") from error
    cells = [cell for row in read_rows(file) for cell in row.cells]
    try:
        return validate_pose(cells)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def validate_pose(values: ArrayLike) -> Matrix:
    """Return the 12 or 16 `values` of a rigid transform as a 3×4 matrix, or raise InputError."""
    try:
        numbers = np.array(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"a pose must hold only numbers: {error}") from error
    if numbers.size not in (12, 16):
        raise InputError(f"a pose has 12 or 16 numbers, not {numbers.size}")
    pose = numbers.reshape(-1, 4)
    if len(pose) == 4 and not np.allclose(pose[3], [0, 0, 0, 1], atol=1e-6):
        raise InputError(f"the pose's last row is {pose[3].tolist()}, not [0, 0, 0, 1]: is the matrix transposed?")
    if not is_rigid_transform(pose):
        raise InputError("the pose's first three rows and columns are not a rotation")
    return pose[:3]


def is_rigid_transform(poses: Matrix) -> NDArray[np.bool_]:
    """Return whether each of `poses`, [..., 3, 4] or [..., 4, 4], is finite and has a proper rotation."""
    rotations = np.nan_to_num(poses[..., :3, :3], posinf=0, neginf=0)
    error = abs(rotations @ rotations.swapaxes(-1, -2) - np.eye(3)).max(axis=(-1, -2))
    return np.isfinite(poses).all(axis=(-1, -2)) & (error < UNIT_TOLERANCE) & (np.linalg.det(rotations) > 0)
