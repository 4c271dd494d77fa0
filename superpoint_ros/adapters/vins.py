"""The feature message that the estimator of VINS-Fusion reads."""

from dataclasses import dataclass, replace

import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import NANOSECONDS, NO_INDEX, Indices, Matrix, Points, Tracks
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.messages import cdr
from superpoint_ros.messages.types import Message
from superpoint_ros.settings.matcher import MatcherSettings

VINS_TOPIC = "feature_tracker/feature"
VINS_MESSAGE = "sensor_msgs/msg/PointCloud"
DEFAULT_MAX_TRACKS = 150  # the estimator has room for 1000 landmarks in its whole window, and does not check
ID_COUNT = 2**24  # a channel is float32, which holds no larger integer exactly
MIN_RAY_Z = 0.05
# Given more than five channels, the estimator reads nine. The last three are ground truth for debugging, and are 0.
CHANNEL_NAMES = ("id", "camera_id", "u", "v", "velocity_x", "velocity_y", "gt_x", "gt_y", "gt_z")


def apply_vins_defaults(settings: MatcherSettings) -> MatcherSettings:
    """Return `settings`, with a `max_tracks` of 0 replaced by the number that VINS-Fusion expects."""
    return settings if settings.max_tracks else replace(settings, max_tracks=DEFAULT_MAX_TRACKS)


@dataclass(frozen=True, eq=False)
class _View:
    """One camera's observations: `ids` [N], and `pixels`, `normalized` and `velocities` [N, 2]."""

    ids: Indices
    pixels: Matrix
    normalized: Matrix
    velocities: Matrix


class VinsFeatureEncoder:
    """Converts a stream of tracks to feature messages. Publish every message that it returns.

    The estimator assigns a feature's observations to consecutive frames. A track that was absent from the previous
    message therefore gets a new id.
    """

    def __init__(self) -> None:
        self._next_id = 0
        self.reset()

    def reset(self) -> None:
        """End all tracks. Their ids are not reused."""
        self._track_ids: Indices = np.empty(0, np.intp)
        self._views: list[_View] = []
        self._stamp = 0

    def encode(
        self,
        header: cdr.Header,
        tracks: Tracks,
        camera: Camera,
        points: Points | None = None,
        right: Features | None = None,
        right_camera: Camera | None = None,
    ) -> Message | None:
        """Return one frame's PointCloud, or None if it has no tracks.

        Args:
            header: The (left) image's header.
            tracks: The tracks that reach the frame.
            camera: The (left) camera.
            points: For stereo, the frame's stereo matches.
            right: For stereo, the right image's features.
            right_camera: For stereo, the right camera.
        """
        stamp = cdr.get_stamp(header)
        if stamp < self._stamp:
            self.reset()
        time_step, self._stamp = (stamp - self._stamp) / NANOSECONDS, stamp
        rows, normalized = _normalize_pixels(camera, tracks.positions)
        ids = self._assign_ids(tracks.ids[rows])
        views = [self._make_view(0, ids, tracks.positions[rows], normalized, time_step)]
        if points is not None and right is not None and right_camera is not None:
            matches = _look_up(tracks.indices[rows], points.left_indices)
            pixels = right.keypoints[points.right_indices[matches[matches != NO_INDEX]]]
            rows, normalized = _normalize_pixels(right_camera, pixels)
            views.append(self._make_view(1, ids[matches != NO_INDEX][rows], pixels[rows], normalized, time_step))
        self._views = views
        return _make_message(header, views) if len(ids) else None

    def _assign_ids(self, track_ids: Indices) -> Indices:
        previous_rows = _look_up(track_ids, self._track_ids)
        is_new = previous_rows == NO_INDEX
        ids = (self._next_id + np.cumsum(is_new) - 1) % ID_COUNT
        if self._views:
            ids[~is_new] = self._views[0].ids[previous_rows[~is_new]]
        self._next_id, self._track_ids = self._next_id + int(is_new.sum()), track_ids
        return ids

    def _make_view(self, camera_id: int, ids: Indices, pixels: Matrix, normalized: Matrix, time_step: float) -> _View:
        """A feature's velocity is 0 in its first frame, as from the estimator's own tracker."""
        velocities = np.zeros_like(normalized)
        if camera_id < len(self._views) and time_step > 0:
            previous = self._views[camera_id]
            rows = _look_up(ids, previous.ids)
            is_continued = rows != NO_INDEX
            velocities[is_continued] = (normalized[is_continued] - previous.normalized[rows[is_continued]]) / time_step
        return _View(ids, pixels, normalized, velocities)


def _look_up(keys: Indices, table: Indices) -> Indices:
    """Return the index in `table` of each of the unique `keys`, or -1."""
    _, key_indices, table_indices = np.intersect1d(keys, table, return_indices=True)
    result = np.full(len(keys), NO_INDEX)
    result[key_indices] = table_indices
    return result


def _normalize_pixels(camera: Camera, pixels: Matrix) -> tuple[Indices, Matrix]:
    """Return the rows of `pixels` that lie on the plane z = 1, and their undistorted coordinates there."""
    rays = camera.compute_rays(pixels)
    rows = np.flatnonzero(rays[:, 2] > MIN_RAY_Z)
    return rows, rays[rows, :2] / rays[rows, 2:]


def _make_message(header: cdr.Header, views: list[_View]) -> Message:
    """The estimator requires a feature's left observation to precede its right one."""
    columns = [
        np.column_stack([view.ids, np.full(len(view.ids), camera_id), view.pixels, view.velocities])
        for camera_id, view in enumerate(views)
    ]
    values = np.zeros((len(CHANNEL_NAMES), sum(map(len, columns))), np.float32)
    values[:6] = np.concatenate(columns).T
    point_type = cdr.get_cdr_typestore().types["geometry_msgs/msg/Point32"]
    return cdr.make_message(
        VINS_MESSAGE,
        header=header,
        points=[point_type(x, y, 1.0) for view in views for x, y in view.normalized.tolist()],
        channels=[
            cdr.make_message("sensor_msgs/msg/ChannelFloat32", name=name, values=row)
            for name, row in zip(CHANNEL_NAMES, values, strict=True)
        ],
    )
