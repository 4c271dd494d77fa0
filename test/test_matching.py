"""Matches between two frames."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.point_world import LENSES, PointWorld, scale_features, select_keypoints
from support.rendering import MATRIX, make_camera_info

from superpoint_ros import Camera, Features, Matcher
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.ray_projection import ProjectionTable, RayProjection
from superpoint_ros.geometry.two_view import TwoViewEstimator
from superpoint_ros.matching.grid import PointGrid
from superpoint_ros.matching.nearest_neighbor import match_mutual_nearest
from superpoint_ros.messages.topic_names import is_rectified
from superpoint_ros.scenes.shapes import generate_scene

MOTIONS = {
    "moving": ((0.02, 0.03, 0.01), (0.4, 0.05, 0.2)),
    "rotating": ((0.03, 0.06, 0.05), (0, 0, 0)),
    "still": ((0, 0, 0), (0, 0, 0)),
}


def to_homogeneous(pixels):
    return np.c_[pixels, np.ones(len(pixels))]


@pytest.mark.parametrize("seed", range(6))
def test_mutual_nearest_neighbors_equal_the_definition(seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.normal(size=(rng.integers(2, 900), 8)).astype(np.float32) for _ in range(2))
    a, b = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (a, b))
    distances, ratio = np.linalg.norm(a[:, None] - b, axis=2), rng.uniform(0.6, 1)
    best, second = np.sort(distances, axis=0)[:2]
    nearest = distances.argmin(0)
    rows = np.flatnonzero((distances.argmin(1)[nearest] == np.arange(len(b))) & (best < ratio * second))
    assert set(zip(*match_mutual_nearest(a, b, ratio)[:2], strict=True)) == set(zip(nearest[rows], rows, strict=True))


@pytest.mark.parametrize("extent", [(640, 480), (5000, 0), (0, 0), (1e9, 1e9)])
def test_grid_neighbors_are_distinct_and_near(extent):
    points = (np.random.default_rng(0).random((500, 2)) * extent).astype(np.float32)
    neighbors = PointGrid(points).find_neighbors(9)
    assert all(len(set(row) & set(range(500))) == 9 for row in neighbors.tolist())
    if extent == (640, 480):
        exact = np.linalg.norm(points[:, None] - points, axis=2).argsort(1)[:, :9]
        assert np.mean([len(set(a) & set(b)) for a, b in zip(neighbors, exact, strict=True)]) > 8.5


@pytest.mark.parametrize("seed", range(5))
def test_the_fundamental_matrix_is_found_among_outliers(seed):
    world, projection = PointWorld(seed, 150), RayProjection(center=(320, 240))
    motion = world.rng.normal(0, 0.03, 3), world.rng.normal(0, 0.3, 3)
    points0, points1 = (projection.project_pixels(f.keypoints) for f in (world.observe(), world.observe(*motion)))
    points1[:45] = world.rng.uniform(-240, 240, (45, 2))
    model = TwoViewEstimator(projection, 1.5).estimate_fundamental(points0, points1)
    inliers = model.find_inliers(points0, points1)
    assert inliers[45:].all()
    assert inliers[:45].sum() <= 3
    assert abs(np.linalg.det(model.matrix)) < 1e-9


@pytest.mark.parametrize("motion", MOTIONS)
@pytest.mark.parametrize("lens", [None, *LENSES])
def test_true_matches_are_kept_and_false_ones_rejected(lens, motion):
    world, camera = PointWorld(), lens and Camera(MATRIX, LENSES[lens], lens)
    first, second = world.observe(lens=lens), world.observe(*MOTIONS[motion], lens=lens)
    second.keypoints[:100] = world.rng.uniform(0, 480, (100, 2))
    indices = Matcher(camera).match(first, second)[:, 0]
    assert (indices >= 100).sum() >= 290
    assert (indices < 100).sum() <= 4


def test_an_uncalibrated_wide_lens_keeps_its_peripheral_matches():
    world = PointWorld()
    views = world.observe(lens="plumb_bob"), world.observe((0, 0.25, 0), (-1, 0.2, 0), lens="plumb_bob")
    assert len(Matcher().match(*views)) >= 385


@pytest.mark.parametrize("lens", LENSES)
def test_rays_and_the_projection_table_invert_the_lens(lens):
    world, camera = PointWorld(), Camera.from_info(make_camera_info(distortion=LENSES[lens], model=lens))
    pixels = world.observe(lens=lens, noise=0).keypoints
    expected = world.points / np.linalg.norm(world.points, axis=1, keepdims=True)
    np.testing.assert_allclose(camera.compute_rays(pixels), expected, atol=1e-4)
    table = ProjectionTable(RayProjection(camera), (640, 480))
    np.testing.assert_allclose(table.projection.compute_rays(table.project_pixels(pixels)), expected, atol=1e-4)


def test_a_rectified_image_is_not_undistorted_again():
    info = make_camera_info(distortion=LENSES["plumb_bob"])
    assert Camera.from_info(info, rectified=True) == Camera(MATRIX, size=(640, 480))
    names = ("/cam/image_rect", "/infra1/image_rect_raw", "/left_rectified/image", "/cam/image_raw", "/direct/image")
    assert [is_rectified("auto", name) for name in names] == [True, True, True, False, False]


@pytest.mark.parametrize("is_calibrated", [False, True])
@pytest.mark.parametrize("motion", ["moving", "rotating"])
def test_the_pair_geometry_is_in_image_pixels(motion, is_calibrated):
    world, matrix = PointWorld(), np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]) @ MATRIX
    a, b = (scale_features(view, 2) for view in (world.observe(), world.observe(*MOTIONS[motion])))
    result = Matcher(Camera(matrix) if is_calibrated else None).match_pair(a, b)
    geometry, pixels0, pixels1 = result.geometry, to_homogeneous(a.keypoints), to_homogeneous(b.keypoints)
    lines = pixels0 @ geometry.fundamental.T
    assert np.median(np.abs((lines * pixels1).sum(1)) / np.hypot(*lines.T[:2])) < 0.6
    assert geometry.is_planar == (motion == "rotating")
    assert (geometry.essential is not None) == is_calibrated
    if geometry.is_planar:
        warped = pixels0 @ geometry.homography.T
        assert np.median(np.abs(warped / warped[:, 2:] - pixels1)) < 0.6


def test_pixel_tolerances_follow_the_processing_scale():
    world = PointWorld()
    views = world.observe(noise=0.4), world.observe(*MOTIONS["moving"], noise=0.4)
    count = len(Matcher().match(*views))
    assert count > 370
    assert len(Matcher().match(*(scale_features(view, 5) for view in views))) == pytest.approx(count, abs=4)


def test_a_camera_of_another_image_size_is_an_error():
    features, matcher = PointWorld().observe(), Matcher(Camera(MATRIX, size=(320, 240)))
    for call in (lambda: matcher(features), lambda: matcher.match(features, features)):
        with pytest.raises(InputError, match="320×240"):
            call()


def test_features_of_different_models_are_an_error():
    features = PointWorld().observe()
    with pytest.raises(InputError, match="different models"):
        Matcher().match(features, replace(features, descriptor_space="another"))


@pytest.mark.parametrize("field", ["keypoints", "descriptors"])
def test_nan_is_an_error(field):
    features = PointWorld().observe()
    getattr(features, field)[7, 1] = np.nan
    with pytest.raises(InputError, match=f"{field} hold NaN"):
        Matcher()(features)


def test_unrelated_images_have_no_matches(extractor, frames):
    others = [np.random.default_rng(0).integers(0, 255, (240, 320), np.uint8)]
    others += [generate_scene(np.random.default_rng(seed))[:240, :320] for seed in (1, 2)]
    features = extractor(frames[0])
    for other in map(extractor, others):
        assert [len(Matcher(ratio=ratio).match(features, other)) for ratio in (0.9, 1)] == [0, 0]


@pytest.mark.parametrize("count", [0, 1, 5, 14])
def test_too_few_keypoints_give_no_matches(count):
    features = PointWorld().observe()
    few = select_keypoints(features, slice(count))
    assert [Matcher().match(*pair).shape for pair in ((few, features), (features, few), (few, few))] == [(0, 2)] * 3


@pytest.mark.parametrize("scale", [(1, 0), (0, 0), (1e12, 1e12)])
def test_degenerate_keypoints_never_give_wrong_matches(scale):
    features = PointWorld().observe()
    features = replace(features, keypoints=features.keypoints * np.float32(scale))
    indices = Matcher().match(features, features)
    np.testing.assert_array_equal(indices[:, 0], indices[:, 1])


def test_binary_descriptors_match(frames):
    orb, views = cv2.ORB.create(500), []
    for image in (frames[0], np.ascontiguousarray(np.rot90(frames[0]))):
        points, descriptors = orb.detectAndCompute(image, None)
        views.append(Features(cv2.KeyPoint_convert(points), np.ones(len(points), np.float32), descriptors))
    i, j = Matcher().match(*views).T
    x, y = views[0].keypoints[i].T
    assert np.sum(np.linalg.norm(views[1].keypoints[j] - np.c_[y, 319 - x], axis=1) < 4) > max(0.95 * len(i), 200)
