"""3-D points from stereo and from depth images."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.point_world import LENSES, PointWorld, scale_features
from support.rendering import BASELINE, MATRIX, get_slab_depths, make_camera_info, render_stereo_pair

from superpoint_ros import Camera, Features, Matcher, StereoMatcher
from superpoint_ros.errors import InputError
from superpoint_ros.matching.depth import back_project_depth
from superpoint_ros.matching.frame_matcher import FrameMatcher
from superpoint_ros.messages import cdr
from superpoint_ros.messages.point_clouds import make_points_cloud, read_points

CAMERA = Camera(MATRIX)
RAW_CAMERA = Camera(MATRIX, LENSES["plumb_bob"])
TO_RIGHT = (-0.3, 0, 0)


def make_pose_matrix(rotation, translation):
    return np.c_[cv2.Rodrigues(np.array(rotation, float))[0], translation]


def make_features(pixels):
    return Features(np.float32(pixels), np.ones(len(pixels), np.float32), np.ones((len(pixels), 4), np.float32))


def test_disparity_on_a_rendered_scene(extractor):
    left, right = map(extractor, render_stereo_pair())
    stereo = StereoMatcher(*(Camera.from_info(make_camera_info(b), rectified=True) for b in (0, BASELINE)))(left, right)
    depths = get_slab_depths(stereo.pixels[:, 1])
    assert len(stereo) > 0.5 * len(left)
    assert np.median(np.abs(stereo.disparities - MATRIX[0, 0] * BASELINE / depths)) < 0.3
    assert np.mean(np.abs(stereo.points[:, 2] / depths - 1) < 0.2) > 0.9


@pytest.mark.parametrize("translation", [(-0.3, 0.01, 0.02), (0.01, -0.3, 0), (0.2, 0.2, 0)])
def test_raw_cameras_triangulate_from_their_pose(translation):
    world, rotation = PointWorld(), (0.02, -0.03, 0.01)
    views = world.observe(lens="plumb_bob", noise=0), world.observe(rotation, translation, "plumb_bob", noise=0)
    stereo = StereoMatcher(RAW_CAMERA, RAW_CAMERA, right_from_left=make_pose_matrix(rotation, translation))(*views)
    assert len(stereo) == 400
    np.testing.assert_allclose(stereo.points, world.points[stereo.left_indices], atol=0.01)


@pytest.mark.parametrize("offset", [0.3, -0.3])
def test_a_vertical_rig_triangulates(offset):
    world = PointWorld()
    views = world.observe(noise=0), world.observe(translation=(0, -offset, 0), noise=0)
    stereo = StereoMatcher(CAMERA, replace(CAMERA, vertical_baseline=offset))(*views)
    assert len(stereo) == 400
    np.testing.assert_allclose(stereo.points, world.points[stereo.left_indices], atol=0.01)


@pytest.mark.parametrize(
    ("rotation", "translation", "message"),
    [
        ((0, 0, 0), (0.3, 0, 0), "swapped"),
        ((0, 0, 0), (0, -0.3, 0), "vertical rig"),
        ((0.01, 0, 0), TO_RIGHT, "parallel cameras"),
        ((0, 0, 0.01), TO_RIGHT, "parallel cameras"),
        ((0, 0.035, 0), TO_RIGHT, "parallel cameras"),
    ],
)
def test_a_bare_baseline_that_contradicts_the_matches_is_an_error(rotation, translation, message):
    world = PointWorld()
    with pytest.raises(InputError, match=f"calibration disagrees.*{message}"):
        StereoMatcher(CAMERA, CAMERA, baseline=0.3)(world.observe(), world.observe(rotation, translation))


@pytest.mark.parametrize("rotation", [(0, 0, 0), (0.02, -0.03, 0.01)])
def test_rectified_images_with_a_raw_calibration_are_an_error(rotation):
    world = PointWorld()
    matcher = StereoMatcher(RAW_CAMERA, RAW_CAMERA, right_from_left=make_pose_matrix(rotation, TO_RIGHT))
    with pytest.raises(InputError, match="already rectified"):
        matcher(world.observe(noise=0.1), world.observe(translation=TO_RIGHT, noise=0.1))


def test_raw_images_with_a_rectified_calibration_are_an_error():
    world = PointWorld()
    views = world.observe(lens="plumb_bob"), world.observe((0.01, 0, 0), TO_RIGHT, "plumb_bob")
    with pytest.raises(InputError, match="image_geometry"):
        StereoMatcher(CAMERA, replace(CAMERA, baseline=0.3))(*views)


@pytest.mark.parametrize("seed", range(6))
def test_noise_and_downscaling_are_no_calibration_error(seed):
    world, camera = PointWorld(seed, 60 + 100 * seed), Camera(np.array([[4, 0, 1.5], [0, 4, 1.5], [0, 0, 1]]) @ MATRIX)
    views = (scale_features(world.observe(translation=t, noise=0.5), 4) for t in ((0, 0, 0), TO_RIGHT))
    assert len(StereoMatcher(camera, camera, baseline=0.3)(*views)) > 0.85 * len(world.points)


def test_a_missing_baseline_or_another_image_size_is_an_error():
    with pytest.raises(InputError, match="set baseline or right_from_left"):
        StereoMatcher(CAMERA, CAMERA)
    with pytest.raises(InputError, match="320×240"):
        StereoMatcher(CAMERA, replace(CAMERA, size=(320, 240)), 0.1)(PointWorld().observe(), PointWorld().observe())


@pytest.mark.parametrize(("period", "shift"), [(24, 60), (16, 40), (21, 50)])
def test_repetitive_texture_gives_no_match_rather_than_a_wrong_one(extractor, frames, period, shift):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:240, : 320 + shift]
    board = ((x + 10) // period + (y + 10) // period) % 2 * 160.0 + 40
    with_landmarks = np.where(y < 110, np.pad(frames[0], ((0, 0), (0, shift)), "edge"), board)
    for wall, min_count in ((board, 0), (with_landmarks, 100)):
        images = (wall[:, start : start + 320] + rng.normal(0, 2, (240, 320)) for start in (0, shift))
        left, right = (extractor(image.clip(0, 255).astype(np.uint8)) for image in images)
        matcher = Matcher()
        tracks = [matcher(features) for features in (left, right)][-1]
        disparities = StereoMatcher(CAMERA, CAMERA, baseline=0.1)(left, right).disparities
        for shifts in (disparities, (tracks.previous - tracks.positions)[:, 0]):
            assert len(shifts) >= min_count
            assert np.sum(np.abs(shifts - shift) > period / 2) <= 0.05 * len(shifts)


def test_a_frame_keeps_its_tracks_when_stereo_fails_and_points_carry_track_ids():
    world, matcher = PointWorld(), FrameMatcher()
    left, right, rig = world.observe(), world.observe(translation=TO_RIGHT), (CAMERA, CAMERA, 0.3, None)
    points = matcher(left, 0, CAMERA, right=right, stereo=rig).points
    failed = matcher(left, 1, CAMERA, right=world.observe((0.02, 0, 0), TO_RIGHT), stereo=rig)
    assert "calibration disagrees" in failed.error
    assert (len(points), len(failed.points), len(failed.tracks)) == (400, 0, 400)
    np.testing.assert_array_equal(points.ids, failed.tracks.ids[points.left_indices])
    np.testing.assert_array_equal(points.pixels, left.keypoints[points.left_indices])


def test_depth_on_a_slanted_plane_with_small_holes_is_exact():
    rng, (y, x), normal = np.random.default_rng(0), np.mgrid[:480, :640], np.array([0.1, 0.6, 0.5])
    depth = np.float32(1 / (np.dstack([x, y, np.ones_like(x)]) @ np.linalg.inv(MATRIX).T @ normal))
    pixels = rng.uniform(4, 470, (300, 2))
    points = back_project_depth(make_features(pixels), depth, CAMERA)
    assert len(points) == 300
    np.testing.assert_allclose(points.points @ normal, 1, atol=1e-5)
    np.testing.assert_allclose((points.points / points.points[:, 2:] @ MATRIX.T)[:, :2], pixels, atol=1e-3)
    restored = read_points(make_points_cloud(cdr.make_header(0, "camera"), points))
    for name, values in vars(points).items():
        np.testing.assert_array_equal(getattr(restored, name), values)
    depth[::7] = np.nan
    points = back_project_depth(make_features(pixels), depth, CAMERA)
    np.testing.assert_array_equal(points.left_indices, np.flatnonzero(np.rint(pixels[:, 1]) % 7))
    np.testing.assert_allclose(points.points @ normal, 1, atol=5e-3)


@pytest.mark.parametrize("beyond", [2.2, 1.8, 0, -1, np.nan, np.inf])
def test_depth_edges_and_holes_give_no_point(beyond):
    depth = np.full((480, 640), 2, np.float32)
    depth[:, 100:] = beyond
    points = back_project_depth(make_features([[96, 50], [99.2, 50], [100.3, 50], [-4, 50], [50, 500]]), depth, CAMERA)
    assert points.left_indices.tolist() == [0]


def test_depth_of_another_size_is_not_registered():
    result = FrameMatcher()(PointWorld().observe(), 0, CAMERA, depth=np.ones((240, 320), np.float32))
    assert "not registered" in result.error
    assert not len(result.points)
