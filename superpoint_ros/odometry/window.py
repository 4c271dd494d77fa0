"""The sliding window of keyframes and their landmarks."""

from dataclasses import dataclass, replace

import numpy as np

from superpoint_ros.datatypes import NO_INDEX, Indices, Matrix
from superpoint_ros.odometry.bundle_adjustment import Landmarks, adjust_bundle
from superpoint_ros.odometry.kernels import DEPTH_WEIGHT, IMAGE_WEIGHT, INVERSE_DEPTH, pair_track_ids
from superpoint_ros.odometry.observations import Observations
from superpoint_ros.odometry.sensor_model import SensorModel

ITERATIONS = 2
LANDMARK_DAMPING = np.eye(3)  # negligible beside a measurement; holds a landmark whose depth is no longer observed


@dataclass(eq=False)
class Keyframe:
    """A frame whose 3-D points are tracked. `pose` maps it to the world; `covariance` is as in OdometryEstimate."""

    observations: Observations
    pose: Matrix
    covariance: Matrix


@dataclass(frozen=True, eq=False)
class Correspondences:
    """Pairs of an index into the window's landmarks and an index into a frame's keypoints."""

    landmark_indices: Indices
    keypoint_indices: Indices

    def __len__(self) -> int:
        return len(self.landmark_indices)


class KeyframeWindow:
    """The latest `size` keyframes, starting with `first`."""

    def __init__(self, first: Keyframe, size: int, sensor: SensorModel) -> None:
        self.size, self.keyframes, self.anchors = size, [first], first.pose[None]
        self.landmarks = self._create_landmarks(np.flatnonzero(first.observations.has_depth), sensor)
        self.visible_count = len(self.landmarks)  # of the newest keyframe

    def find_correspondences(self, observations: Observations) -> Correspondences:
        """Pair landmarks and keypoints by track id."""
        table = np.full(2 << len(observations.track_ids).bit_length(), NO_INDEX, np.int32)
        pairs = np.empty((2, len(self.landmarks)), np.intp)
        count = pair_track_ids(
            self.landmarks.track_ids, observations.track_ids, observations.measurements, table, pairs
        )
        return Correspondences(pairs[0, :count], pairs[1, :count])

    def add_keyframe(self, keyframe: Keyframe, inliers: Correspondences, sensor: SensorModel) -> SensorModel:
        """Append `keyframe`, refine the window, and make landmarks of its other points. Return the refined model."""
        self._append_keyframe(keyframe, inliers)
        if len(self.keyframes) > self.size:
            self._remove_oldest_keyframe()
        self._remove_unused_landmarks()
        sensor = self._refine_window(sensor)
        is_new = keyframe.observations.has_depth.copy()
        is_new[inliers.keypoint_indices] = False
        self.anchors = np.concatenate([self.anchors, keyframe.pose[None]])
        self.landmarks = self.landmarks.concatenate(self._create_landmarks(np.flatnonzero(is_new), sensor))
        self.visible_count = len(inliers) + int(np.count_nonzero(is_new))
        return sensor

    def _count_rows(self, keyframes: list[Keyframe]) -> int:
        """Landmark rows index the keyframes' concatenated measurements."""
        return sum(len(keyframe.observations.measurements) for keyframe in keyframes)

    def _append_keyframe(self, keyframe: Keyframe, inliers: Correspondences) -> None:
        landmarks, track_ids = self.landmarks, keyframe.observations.track_ids
        rows = np.full(len(landmarks), NO_INDEX)
        rows[inliers.landmark_indices] = inliers.keypoint_indices + self._count_rows(self.keyframes)
        landmarks.rows = np.column_stack([landmarks.rows, rows])
        # A track that was an outlier here has left its landmark, and starts a new one.
        landmarks.track_ids[self.find_correspondences(keyframe.observations).landmark_indices] = NO_INDEX
        landmarks.track_ids[inliers.landmark_indices] = track_ids[inliers.keypoint_indices]
        self.keyframes.append(keyframe)

    def _remove_oldest_keyframe(self) -> None:
        self.landmarks.rows = np.maximum(self.landmarks.rows[:, 1:] - self._count_rows(self.keyframes[:1]), NO_INDEX)
        del self.keyframes[0]

    def _remove_unused_landmarks(self) -> None:
        """A landmark with one measurement constrains no pose."""
        self.landmarks = self.landmarks.select(np.flatnonzero(sum(self.landmarks.rows.T != NO_INDEX) > 1))
        is_used = np.bincount(self.landmarks.anchor_indices, minlength=len(self.anchors)) > 0
        self.landmarks.anchor_indices = (np.cumsum(is_used) - 1)[self.landmarks.anchor_indices]
        self.anchors = self.anchors[is_used]

    def _refine_window(self, sensor: SensorModel) -> SensorModel:
        landmarks = replace(self.landmarks, information=np.tile(LANDMARK_DAMPING, (len(self.landmarks), 1, 1)))
        poses = np.array([keyframe.pose for keyframe in self.keyframes])
        measurements = np.concatenate([keyframe.observations.measurements for keyframe in self.keyframes])
        solution = adjust_bundle(
            poses,
            self.anchors,
            landmarks,
            measurements,
            sensor,
            fixed_count=1,
            iterations=ITERATIONS,
            estimate_offset=self.keyframes[-1].observations.is_stereo,
        )
        self.landmarks.coordinates, self.landmarks.information = solution.coordinates, solution.landmark_information
        for keyframe, pose in zip(self.keyframes, solution.poses, strict=True):
            keyframe.pose = pose
        return replace(sensor, disparity_offset=solution.disparity_offset)

    def _create_landmarks(self, indices: Indices, sensor: SensorModel) -> Landmarks:
        """Create landmarks at the newest anchor, from the newest keyframe's keypoints at `indices`."""
        observations = self.keyframes[-1].observations
        measurements = observations.measurements.take(indices, axis=0)
        measurements[:, INVERSE_DEPTH] += sensor.disparity_offset / measurements[:, DEPTH_WEIGHT]
        information = np.zeros((len(indices), 3, 3))
        information[:, 0, 0] = information[:, 1, 1] = (measurements[:, IMAGE_WEIGHT] / sensor.image_noise) ** 2
        information[:, 2, 2] = (measurements[:, DEPTH_WEIGHT] / sensor.disparity_noise) ** 2
        rows = np.full((len(indices), len(self.keyframes)), NO_INDEX)
        rows[:, -1] = indices + self._count_rows(self.keyframes[:-1])
        anchor_indices = np.full(len(indices), len(self.anchors) - 1)
        return Landmarks(measurements[:, :3].copy(), information, anchor_indices, rows, observations.track_ids[indices])
