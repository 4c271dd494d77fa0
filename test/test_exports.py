"""The hloc file and the COLMAP database."""

import os

import cv2
import h5py
import numpy as np
import pytest
from PIL import Image, ImageOps
from support.outputs import query_database, render_sequence

PAIR_RADIX = 2**31 - 1
ORIENTATION_TAG, EXIF_IFD_TAG, FOCAL_LENGTH_35MM_TAG = 0x0112, 0x8769, 0xA405
TO_STORED = {2: Image.FLIP_LEFT_RIGHT, 3: Image.ROTATE_180, 5: Image.TRANSPOSE, 6: Image.ROTATE_90, 8: Image.ROTATE_270}


def save_photograph(path, upright, orientation=1, focal_length_35mm=0):
    exif, stored = Image.Exif(), Image.fromarray(upright)
    exif[ORIENTATION_TAG] = orientation
    if focal_length_35mm:
        exif[EXIF_IFD_TAG] = {FOCAL_LENGTH_35MM_TAG: focal_length_35mm}
    if orientation != 1:
        stored = stored.transpose(TO_STORED[orientation])
    path.parent.mkdir(exist_ok=True)
    stored.save(path, exif=exif, quality=98)
    np.testing.assert_allclose(ImageOps.exif_transpose(Image.open(path)), upright, atol=12)
    return np.array(stored)


def compute_model_errors(database):
    """Return, by pair of image ids, the distance of each match from the stored homography or epipolar line."""
    keypoints = {
        image_id: np.insert(np.frombuffer(data, np.float32).reshape(-1, 2), 2, 1, axis=1)
        for image_id, data in query_database(database, "SELECT image_id, data FROM keypoints")
    }
    errors = {}
    for pair_id, data, config, *models in query_database(
        database, "SELECT pair_id, data, config, F, H FROM two_view_geometries"
    ):
        image_ids, indices = divmod(pair_id, PAIR_RADIX), np.frombuffer(data, np.uint32).reshape(-1, 2)
        points0, points1 = (keypoints[image_id][rows] for image_id, rows in zip(image_ids, indices.T, strict=True))
        lines, warped = (points0 @ np.frombuffer(model).reshape(3, 3).T for model in models)
        if config == 6:
            errors[image_ids] = np.linalg.norm(warped / warped[:, 2:] - points1, axis=1)
        else:
            errors[image_ids] = np.abs((lines * points1).sum(1)) / np.linalg.norm(lines[:, :2], axis=1)
    return errors


def test_hloc_gets_descriptors_as_columns(superpoint, tmp_path, image_directory, frames, extractor):
    assert superpoint("extract", image_directory, "-o", tmp_path / "out.h5")[0] == 0
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_array_equal(file["frame10.png/descriptors"], extractor(frames[3]).descriptors.T)
        assert list(file["frame10.png/image_size"]) == [320, 240]


def test_colmap_reads_its_own_pixel_centers_and_verified_matches(
    superpoint, tmp_path, image_directory, frames, extractor
):
    pycolmap = pytest.importorskip("pycolmap")
    assert superpoint("extract", image_directory, "-o", tmp_path / "out.db")[0] == 0
    with pycolmap.Database.open(tmp_path / "out.db") as database:
        np.testing.assert_array_equal(database.read_keypoints(1)[:, :2], extractor(frames[0]).keypoints + 0.5)
        assert database.num_verified_image_pairs() == 8 * 7 // 2
        assert len(database.read_two_view_geometry(1, 2).inlier_matches) > 100


def test_photographs_match_in_any_orientation_and_are_exported_as_stored(superpoint, tmp_path):
    views, orientations = render_sequence()[1][::2], (1, *TO_STORED)
    stored_images = [
        save_photograph(tmp_path / f"photos/{orientation}.jpg", view, orientation)
        for orientation, view in zip(orientations, views, strict=True)
    ]
    assert superpoint("extract", tmp_path / "photos", "-o", tmp_path / "out.db")[0] == 0
    statement = "SELECT height, width FROM images JOIN cameras USING (camera_id) ORDER BY image_id"
    assert query_database(tmp_path / "out.db", statement) == [image.shape for image in stored_images]
    errors = compute_model_errors(tmp_path / "out.db")
    assert len(errors) == 15
    for pair_errors in errors.values():
        assert len(pair_errors) > 100
        assert np.median(pair_errors) < 1.5


def test_keypoints_and_the_mask_are_in_the_stored_orientation(superpoint, tmp_path, frames):
    stored = save_photograph(tmp_path / "photos/a.jpg", frames[0], orientation=6)
    mask = np.zeros_like(stored)
    mask[200:, :100] = 255
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    assert (
        superpoint("extract", tmp_path / "photos", "-o", tmp_path / "out.h5", "--mask", tmp_path / "mask.png")[0] == 0
    )
    with h5py.File(tmp_path / "out.h5") as file:
        x, y = file["a.jpg/keypoints"][:].T
        assert list(file["a.jpg/image_size"]) == [240, 320]
    assert len(x) > 20
    assert x.max() < 100 and y.min() > 199


def test_each_exif_focal_length_gets_its_own_colmap_camera(superpoint, tmp_path, frames):
    for index, focal_length in enumerate((26, 52, 26, 0)):
        save_photograph(tmp_path / f"photos/{index}.jpg", frames[index], focal_length_35mm=focal_length)
    assert superpoint("extract", tmp_path / "photos", "-o", tmp_path / "out.db")[0] == 0
    statement = "SELECT camera_id, prior_focal_length, params FROM images JOIN cameras USING (camera_id) ORDER BY name"
    camera_ids, has_priors, parameters = zip(*query_database(tmp_path / "out.db", statement), strict=True)
    assert (camera_ids, has_priors) == ((1, 2, 1, 3), (1, 1, 1, 0))
    pixels_per_mm = np.hypot(320, 240) / np.hypot(36, 24)
    expected = 26 * pixels_per_mm, 52 * pixels_per_mm, 26 * pixels_per_mm, 1.2 * 320
    np.testing.assert_allclose([np.frombuffer(blob)[0] for blob in parameters], expected, rtol=0.01)


def test_names_keep_their_directories_and_their_bytes(superpoint, tmp_path, frames):
    names = [b"a.b/caf\xe9.png", "a.b/\u732b 1.png".encode(), b"top.png"]
    for name, frame in zip(names, frames, strict=False):
        (path := tmp_path / "photos" / os.fsdecode(name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(cv2.imencode(".png", frame)[1])
    for output_name in ("out.db", "out.h5", os.fsdecode(b"bag\xe9?#")):
        for flags in ([], ["--force"]):
            assert superpoint("extract", tmp_path / "photos", "-o", tmp_path / output_name, *flags)[0] == 0
    rows = query_database(tmp_path / "out.db", "SELECT CAST(name AS BLOB), typeof(name) FROM images")
    assert sorted(rows) == [(name, "text") for name in names]
    with h5py.File(tmp_path / "out.h5") as file:
        assert all(len(file[name]["keypoints"]) for name in names)
