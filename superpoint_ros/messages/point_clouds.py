"""Features, tracks and 3-D points as PointCloud2. docs/topics.md has the layouts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from superpoint_ros.core import Features
from superpoint_ros.datatypes import NO_INDEX, Floats, Indices, Points, Tracks
from superpoint_ros.errors import InputError
from superpoint_ros.messages import cdr
from superpoint_ros.messages.types import Message

POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
FIELD_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), start=1))
FIELD_CODES = {np.dtype(kind): code for code, kind in FIELD_TYPES.items()}
SERIALIZED_NO_INDEX = 2**32 - 1

Column = NDArray[Any]
Rows = NDArray[np.void]


def make_cloud(header: Message, **columns: Column) -> Message:
    """Return a cloud with one field for each [N] or [N, count] column, in the column's dtype."""
    layout = np.dtype([(name, column.dtype, column.shape[1:]) for name, column in columns.items()], align=True)
    assert layout.fields is not None
    points = np.zeros(len(columns["x"]), layout)
    fields = []
    for name, column in columns.items():
        points[name] = column
        offset, count = layout.fields[name][1], column.shape[1] if column.ndim > 1 else 1
        fields.append(
            cdr.make_message(
                "sensor_msgs/msg/PointField", name=name, offset=offset, datatype=FIELD_CODES[column.dtype], count=count
            )
        )
    return cdr.make_message(
        POINT_CLOUD,
        header=header,
        height=1,
        width=len(points),
        fields=fields,
        is_bigendian=False,
        point_step=layout.itemsize,
        row_step=points.nbytes,
        data=points.view(np.uint8),
        is_dense=True,
    )


def _make_pixel_columns(pixels: Floats) -> dict[str, Column]:
    return {"x": pixels[:, 0], "y": pixels[:, 1], "z": np.zeros(len(pixels), np.float32)}


def make_features_cloud(header: Message, features: Features) -> Message:
    """Return the `features` message."""
    return make_cloud(
        header, **_make_pixel_columns(features.keypoints), score=features.scores, descriptor=features.descriptors
    )


def make_tracks_cloud(header: Message, tracks: Tracks) -> Message:
    """Return the `tracks` message."""
    return make_cloud(
        header,
        **_make_pixel_columns(tracks.positions),
        previous_x=tracks.previous[:, 0],
        previous_y=tracks.previous[:, 1],
        index=tracks.indices.astype(np.uint32),
        id=tracks.ids.astype(np.uint32),
        age=tracks.ages.astype(np.uint32),
        gap=tracks.gaps.astype(np.uint32),
        normalized_x=tracks.normalized[:, 0],
        normalized_y=tracks.normalized[:, 1],
        velocity_x=tracks.velocities[:, 0],
        velocity_y=tracks.velocities[:, 1],
        score=tracks.scores,
    )


def make_points_cloud(header: Message, points: Points) -> Message:
    """Return the `points` message."""
    x, y, z = points.points.T
    return make_cloud(
        header,
        x=x,
        y=y,
        z=z,
        disparity=points.disparities,
        index=points.left_indices.astype(np.uint32),
        right_index=points.right_indices.astype(np.uint32),
        id=points.ids.astype(np.uint32),
        u=points.pixels[:, 0],
        v=points.pixels[:, 1],
    )


def read_cloud(message: Message) -> Rows:
    """Return a structured array that views the data of an unorganized PointCloud2 from rclpy or rosbags."""
    order, fields = ">" if message.is_bigendian else "<", message.fields
    try:
        layout: Any = {
            "names": [field.name for field in fields],
            "formats": [(order + FIELD_TYPES[f.datatype], (f.count,) if f.count > 1 else ()) for f in fields],
            "offsets": [field.offset for field in fields],
            "itemsize": message.point_step,
        }
        return np.frombuffer(message.data, np.dtype(layout), message.width * message.height)
    except (KeyError, ValueError) as error:
        raise InputError(f"the cloud's fields do not fit its data: {error}") from error


def read_features(message: Message) -> Features:
    """Copy a `features` message into Features."""
    rows = _read_rows(message, "features", "x y score descriptor")
    descriptors = rows["descriptor"] if rows["descriptor"].ndim == 2 else rows["descriptor"][:, None]
    return Features(_stack_fields(rows, "x y"), rows["score"].copy(), descriptors.copy())


def read_tracks(message: Message) -> Tracks:
    """Copy a `tracks` message into Tracks. `keypoint_ids` is not in the message, and fields it lacks are NaN."""
    rows = _read_rows(message, "tracks", "x y previous_x previous_y index id age gap")
    return Tracks(
        positions=_stack_fields(rows, "x y"),
        previous=_stack_fields(rows, "previous_x previous_y"),
        indices=_read_indices(rows, "index"),
        ids=rows["id"].astype(np.intp),
        ages=rows["age"].astype(np.intp),
        gaps=rows["gap"].astype(np.intp),
        candidates=len(rows),
        normalized=_stack_fields(rows, "normalized_x normalized_y"),
        velocities=_stack_fields(rows, "velocity_x velocity_y"),
        scores=_stack_fields(rows, "score")[:, 0],
    )


def read_points(message: Message) -> Points:
    """Copy a `points` message into Points."""
    rows = _read_rows(message, "points", "x y z disparity index right_index id u v")
    return Points(
        points=_stack_fields(rows, "x y z"),
        disparities=rows["disparity"].copy(),
        left_indices=_read_indices(rows, "index"),
        right_indices=_read_indices(rows, "right_index"),
        pixels=_stack_fields(rows, "u v"),
        ids=_read_indices(rows, "id"),
    )


def _read_rows(message: Message, content: str, required_fields: str) -> Rows:
    rows = read_cloud(message)
    if missing := set(required_fields.split()) - set(rows.dtype.names or ()):
        raise InputError(f"the cloud holds no {content}: it lacks the fields {', '.join(sorted(missing))}")
    return rows


def _stack_fields(rows: Rows, names: str) -> Floats:
    absent = np.full(len(rows), np.nan, np.float32)
    return np.column_stack([rows[name] if name in (rows.dtype.names or ()) else absent for name in names.split()])


def _read_indices(rows: Rows, name: str) -> Indices:
    indices = rows[name].astype(np.intp)
    return np.where(indices == SERIALIZED_NO_INDEX, NO_INDEX, indices)
