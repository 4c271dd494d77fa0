"""Writes a COLMAP database with keypoints and verified matches."""

import os
import sqlite3
from enum import IntEnum
from pathlib import Path

import numpy as np

from superpoint_ros.datatypes import Matrix
from superpoint_ros.errors import OutputError
from superpoint_ros.geometry.camera import FISHEYE_MODEL, Camera
from superpoint_ros.io.writers.base import FrameResult, VerifiedPair, translate_database_errors

# The tables of COLMAP 3.8, which later versions migrate when they open the file.
SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE cameras (camera_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, model INTEGER NOT NULL,
    width INTEGER NOT NULL, height INTEGER NOT NULL, params BLOB, prior_focal_length INTEGER NOT NULL);
CREATE TABLE images (image_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, name TEXT NOT NULL UNIQUE,
    camera_id INTEGER NOT NULL, prior_qw REAL, prior_qx REAL, prior_qy REAL, prior_qz REAL,
    prior_tx REAL, prior_ty REAL, prior_tz REAL);
CREATE TABLE keypoints (image_id INTEGER PRIMARY KEY NOT NULL, rows INTEGER NOT NULL, cols INTEGER NOT NULL, data BLOB);
CREATE TABLE matches (pair_id INTEGER PRIMARY KEY NOT NULL, rows INTEGER NOT NULL, cols INTEGER NOT NULL, data BLOB);
CREATE TABLE two_view_geometries (pair_id INTEGER PRIMARY KEY NOT NULL, rows INTEGER NOT NULL, cols INTEGER NOT NULL,
    data BLOB, config INTEGER NOT NULL, F BLOB, E BLOB, H BLOB, qvec BLOB, tvec BLOB);
"""
SIDE_FILE_SUFFIXES = ("-wal", "-shm", "-journal")  # SQLite would apply an old one to the new database
PIXEL_OFFSET = 0.5  # COLMAP's coordinate of the first pixel's center
FROM_COLMAP_PIXELS = np.array([[1, 0, -PIXEL_OFFSET], [0, 1, -PIXEL_OFFSET], [0, 0, 1]])
MAX_IMAGE_COUNT = 2**31 - 1  # the radix of a pair's id
DEFAULT_FOCAL_FACTOR = 1.2  # times the longer side: COLMAP's own initial value


class CameraModel(IntEnum):
    """COLMAP's ids of the lens models that we write."""

    PINHOLE = 1
    SIMPLE_RADIAL = 2
    OPENCV = 4
    OPENCV_FISHEYE = 5
    FULL_OPENCV = 6


class PairConfiguration(IntEnum):
    """COLMAP's `TwoViewGeometry::ConfigurationType`."""

    CALIBRATED = 2
    UNCALIBRATED = 3
    PLANAR_OR_PANORAMIC = 6


class ColmapWriter:
    """A FeatureWriter for a database file.

    Args:
        path: The file to create.
        camera: The calibration of all frames. Without one, frames share a COLMAP camera if their size and their EXIF
            camera and focal length are equal.
    """

    def __init__(self, path: Path, camera: Camera | None) -> None:
        self._camera = camera
        self._camera_ids: dict[object, int] = {}
        with translate_database_errors():
            self._database = sqlite3.connect(path)
            self._database.executescript(SCHEMA)

    def write(self, result: FrameResult) -> None:
        """Append the frame's keypoints and its matches with earlier frames, in one transaction."""
        keypoints = result.features.keypoints + np.float32(PIXEL_OFFSET)
        with translate_database_errors(), self._database:
            image_id = self._insert_image(result.frame.name, self._get_camera_id(result))
            self._insert_row("keypoints", image_id, *keypoints.shape, keypoints.tobytes())
            for frame_gap, pair in result.pairs.items():
                if len(pair.indices):
                    self._insert_pair((image_id - frame_gap) * MAX_IMAGE_COUNT + image_id, pair)

    def close(self) -> None:
        """Close the database."""
        self._database.close()

    def _get_camera_id(self, result: FrameResult) -> int:
        exif, size = result.frame.exif, result.image_size
        key = None if self._camera else (size, exif.camera_id, exif.focal_length)
        if key not in self._camera_ids:
            if self._camera:
                model, parameters = _convert_camera(self._camera)
            else:
                focal_length = exif.focal_length or DEFAULT_FOCAL_FACTOR * max(size)
                model, parameters = CameraModel.SIMPLE_RADIAL, [focal_length, size[0] / 2, size[1] / 2, 0]
            has_prior = bool(self._camera or exif.focal_length)
            self._camera_ids[key] = self._insert_row("cameras", None, model, *size, _to_blob(parameters), has_prior)
        return self._camera_ids[key]

    def _insert_image(self, name: str, camera_id: int) -> int:
        # COLMAP opens the file by these bytes, which need not be UTF-8.
        statement = "INSERT INTO images (name, camera_id) VALUES (CAST(? AS TEXT), ?)"
        try:
            return self._database.execute(statement, (os.fsencode(name), camera_id)).lastrowid or 0
        except sqlite3.IntegrityError as error:
            raise OutputError(f"the input lists {name} twice, and a COLMAP database holds each name once") from error

    def _insert_pair(self, pair_id: int, pair: VerifiedPair) -> None:
        zeros = np.zeros((3, 3))
        configuration = PairConfiguration.UNCALIBRATED if pair.essential is None else PairConfiguration.CALIBRATED
        if pair.is_planar:
            configuration = PairConfiguration.PLANAR_OR_PANORAMIC
        shift = FROM_COLMAP_PIXELS
        models = (
            zeros if pair.fundamental is None else shift.T @ pair.fundamental @ shift,
            zeros if pair.essential is None else pair.essential,
            np.eye(3) if pair.homography is None else np.linalg.inv(shift) @ pair.homography @ shift,
            [1.0, 0.0, 0.0, 0.0],  # no relative pose: COLMAP recovers it
            [0.0, 0.0, 0.0],
        )
        row = pair_id, *pair.indices.shape, pair.indices.astype(np.uint32).tobytes()
        self._insert_row("matches", *row)
        self._insert_row("two_view_geometries", *row, configuration, *map(_to_blob, models))

    def _insert_row(self, table: str, *values: object) -> int:
        placeholders = ",".join("?" * len(values))
        return self._database.execute(f"INSERT INTO {table} VALUES ({placeholders})", values).lastrowid or 0


def _convert_camera(camera: Camera) -> tuple[CameraModel, list[float]]:
    pinhole, distortion = [*np.diag(camera.matrix)[:2], *(camera.matrix[:2, 2] + PIXEL_OFFSET)], camera.distortion
    if camera.model == FISHEYE_MODEL:
        return CameraModel.OPENCV_FISHEYE, [*pinhole, *distortion]
    if distortion[8:].any():
        raise OutputError("the calibration has thin prism or tilt coefficients, which COLMAP's pinhole models lack")
    if distortion[4:].any():
        return CameraModel.FULL_OPENCV, [*pinhole, *distortion[:8]]
    return (CameraModel.OPENCV, [*pinhole, *distortion[:4]]) if distortion.any() else (CameraModel.PINHOLE, pinhole)


def _to_blob(values: Matrix | list[float]) -> bytes:
    return np.asarray(values, np.float64).tobytes()
