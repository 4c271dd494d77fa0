"""The loops over keypoints and landmarks. As NumPy calls on such small arrays, they cost more than the solver."""

from typing import Any

from superpoint_ros.core.kernels.jit import kernel

MIN_RAY_Z = 0.2  # 78 degrees off the axis; beyond it the normalized image plane is too nonlinear
VIRTUAL_BASELINE = 0.5  # meters: expresses a depth image's inverse depth as a disparity, whose noise is estimated
MIN_INVERSE_DEPTH = 1e-4  # per meter
INVERSE_DEPTH, IMAGE_WEIGHT, DEPTH_WEIGHT = 2, 3, 4  # columns of the measurements
HASH_MULTIPLIER = 40503


@kernel
def fill_measurements(
    rows: Any, vectors: Any, disparities: Any, focal_length: float, pixel_scale: float, is_fisheye: bool,
    measurements: Any,
) -> None:  # fmt: skip
    """Fill `rows` of the zeroed `measurements` of Observations from [M, 3] `vectors` in the camera's frame.

    They are 3-D points if `disparities` is [M], and only directions if it is empty.
    """
    for index in range(len(rows)):
        x, y, z, measurement = vectors[index, 0], vectors[index, 1], vectors[index, 2], measurements[rows[index]]
        squared_cosine = z * z / (x * x + y * y + z * z)
        if z > 0 and squared_cosine > MIN_RAY_Z**2:
            measurement[0], measurement[1] = x / z, y / z
            # A fisheye pixel covers a constant angle, so its extent on the normalized plane grows away from the axis.
            measurement[IMAGE_WEIGHT] = focal_length * (squared_cosine if is_fisheye else 1.0) / pixel_scale
            if len(disparities):
                factor = disparities[index] * z if disparities[index] > 0 else focal_length * VIRTUAL_BASELINE
                measurement[INVERSE_DEPTH], measurement[DEPTH_WEIGHT] = 1 / z, factor / pixel_scale


@kernel
def pair_track_ids(landmark_ids: Any, keypoint_ids: Any, measurements: Any, table: Any, pairs: Any) -> int:
    """Write the landmark and the keypoint of each shared id to the columns of `pairs` [2, L], and return their number.

    `table` is a hash table of -1, whose length is a power of two above the number of keypoints.
    """
    mask, count = len(table) - 1, 0
    for keypoint in range(len(keypoint_ids)):
        if keypoint_ids[keypoint] >= 0 and measurements[keypoint, IMAGE_WEIGHT] > 0:
            slot = keypoint_ids[keypoint] * HASH_MULTIPLIER & mask
            while table[slot] >= 0:
                slot = (slot + 1) & mask
            table[slot] = keypoint
    for landmark in range(len(landmark_ids)):
        slot = landmark_ids[landmark] * HASH_MULTIPLIER & mask
        while table[slot] >= 0 and keypoint_ids[table[slot]] != landmark_ids[landmark]:
            slot = (slot + 1) & mask
        if table[slot] >= 0:
            pairs[0, count], pairs[1, count] = landmark, table[slot]
            count += 1
    return count


@kernel
def sample_pnp_points(
    transforms: Any, anchors: Any, landmarks: Any, measurements: Any, positions: Any, projections: Any
) -> int:
    """Fill `positions` [M, 3] and `projections` [M, 2] from evenly spaced finite landmarks, and return their number.

    `transforms` [A, 4, 4] maps each anchor to the frame of `positions`.
    """
    count = 0
    for index in range(0, len(landmarks), -(-len(landmarks) // len(positions))):
        inverse_depth = landmarks[index, 2]
        if inverse_depth > MIN_INVERSE_DEPTH:
            for axis in range(3):
                row = transforms[anchors[index], axis]
                direction = row[0] * landmarks[index, 0] + row[1] * landmarks[index, 1] + row[2]
                positions[count, axis] = direction / inverse_depth + row[3]
            projections[count, 0], projections[count, 1] = measurements[index, 0], measurements[index, 1]
            count += 1
    return count
