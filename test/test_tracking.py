"""Tracks across frames, and their selection by max_tracks."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from support.point_world import LENSES, PointWorld, scale_features, select_keypoints
from support.rendering import MATRIX

from superpoint_ros import Camera, Matcher, read_cloud
from superpoint_ros.messages import cdr
from superpoint_ros.messages.point_clouds import make_tracks_cloud, read_tracks


def observe_translation(world, frame_count, step=0.05, **options):
    return [world.observe(translation=(step * index, 0, 0), **options) for index in range(frame_count)]


@pytest.mark.parametrize(("missed_count", "keeps_id"), [(1, True), (3, True), (4, False)])
def test_an_id_persists_through_max_missed_frames(missed_count, keeps_id):
    views, matcher = observe_translation(PointWorld(), missed_count + 4, 0.1, noise=0.02), Matcher(Camera(MATRIX))
    matcher(views[0])
    before = matcher(views[1])
    for view in views[2:-2]:
        matcher(select_keypoints(view, slice(50, None)))
    returned, after = matcher(views[-2]), matcher(views[-1])
    assert len(before) == len(after) == 400
    np.testing.assert_array_equal(after.ids == before.ids, (np.arange(400) >= 50) | keeps_id)
    np.testing.assert_array_equal(after.ages[50:], missed_count + 3)
    np.testing.assert_array_equal(after.previous, views[-2].keypoints)
    if keeps_id:
        np.testing.assert_array_equal(returned.gaps[:50], missed_count + 1)
        np.testing.assert_array_equal(returned.previous[:50], views[1].keypoints[:50])


@pytest.mark.parametrize(("covered_count", "expected_count"), [(1, 400), (3, 400), (4, 0)])
def test_tracks_survive_a_covered_lens(covered_count, expected_count):
    world, matcher = PointWorld(), Matcher()
    matcher(world.observe())
    for seed in range(covered_count):  # no keypoints, then spurious ones
        assert not len(matcher(select_keypoints(PointWorld(seed + 1).observe(), slice(400 * seed))))
    tracks = matcher(world.observe(translation=(0.2, 0, 0)))
    assert len(tracks) == expected_count
    np.testing.assert_array_equal(tracks.gaps, covered_count + 1)


@pytest.mark.parametrize("change", [{"descriptor_space": "another"}, {"image_size": (648, 480)}, {}])
def test_tracks_restart_when_the_model_or_size_changes_or_time_goes_back(change):
    world, matcher = PointWorld(), Matcher()
    results = [matcher(world.observe(), stamp) for stamp in (5, 6)]
    results += [matcher(replace(world.observe(), **change), stamp) for stamp in ((7, 8) if change else (1, 2))]
    assert [len(tracks) for tracks in results] == [0, 400, 0, 400]
    assert not set(results[1].ids) & set(results[3].ids)


def test_tracks_continue_when_the_calibration_arrives():
    views, matcher = observe_translation(PointWorld(), 3, lens="plumb_bob"), Matcher()
    before = [matcher(view) for view in views[:2]][-1]
    matcher.set_camera(Camera(MATRIX, LENSES["plumb_bob"]))
    assert len(set(matcher(views[2]).ids) & set(before.ids)) >= 395


def test_a_still_camera_does_not_give_lost_ids_to_distant_points():
    world, matcher = PointWorld(count=2000), Matcher()
    matcher(world.observe())
    matcher(select_keypoints(world.observe(), slice(1000, None)))
    displaced = world.observe()
    displaced.keypoints[:1000] = world.rng.uniform(0, 480, (1000, 2))
    tracks = matcher(displaced)
    assert len(tracks) > 990
    assert np.linalg.norm(tracks.positions - tracks.previous, axis=1).max() < 3


@pytest.mark.parametrize("camera_step", [0, 0.2])
def test_a_moving_object_has_no_tracks(camera_step):
    world, matcher = PointWorld(), Matcher(Camera(MATRIX))
    is_object = (world.points[:, 0] < -1) & (world.points[:, 1] < 0)
    for index in range(3):
        tracks = matcher(world.observe(translation=(camera_step * index, 0, 0)))
        world.points[is_object, 1] += 0.25
    assert not is_object[tracks.indices].any()
    assert len(tracks) > 0.97 * np.sum(~is_object)


def test_many_keypoints_are_all_tracked():
    views, matcher = observe_translation(PointWorld(count=5000), 2), Matcher()
    tracks = [matcher(scale_features(view, 2)) for view in views][-1]
    assert len(tracks) > 4950
    np.testing.assert_array_equal(tracks.ids, tracks.indices)


@pytest.mark.parametrize("lens", LENSES)
def test_normalized_coordinates_and_velocities_are_undistorted(lens):
    world, matcher = PointWorld(), Matcher(Camera(MATRIX, LENSES[lens], lens))
    first, second, third = observe_translation(world, 3, lens=lens, noise=0)
    matcher(first, 10.0)
    matcher(select_keypoints(second, slice(50, None)), 10.1)
    tracks = matcher(third, 10.2)
    x, y, z = world.points[tracks.indices].T
    assert set(tracks.gaps) == {1, 2}
    np.testing.assert_allclose(tracks.normalized, np.c_[(x + 0.1) / z, y / z], atol=2e-4)
    np.testing.assert_allclose(tracks.velocities, np.c_[0.5 / z, 0 * z], atol=2e-3)
    np.testing.assert_allclose(tracks.scores, 1, atol=1e-5)


def test_the_tracks_cloud_appends_its_new_fields_and_round_trips():
    matcher = Matcher()
    tracks = [matcher(view) for view in observe_translation(PointWorld(), 2)][-1]
    cloud = make_tracks_cloud(cdr.make_header(0, "camera"), tracks)
    names = "x y z previous_x previous_y index id age gap normalized_x normalized_y velocity_x velocity_y score"
    assert " ".join(read_cloud(cloud).dtype.names) == names
    assert np.isnan(tracks.normalized).all()
    for name in ("positions", "previous", "indices", "ids", "ages", "gaps", "normalized", "velocities", "scores"):
        np.testing.assert_array_equal(getattr(read_tracks(cloud), name), getattr(tracks, name))


def test_selected_tracks_are_long_spread_and_without_gaps():
    world, matcher, frames_by_id = PointWorld(count=900), Matcher(max_tracks=60), defaultdict(list)
    world.points[:600, :2] /= 6  # the strongest keypoints crowd the center
    miss_probabilities = np.where(np.arange(900) % 3, 0.3, 0.005)
    for index, view in enumerate(observe_translation(world, 40, 0.01)):
        view = select_keypoints(view, world.rng.random(900) > miss_probabilities)
        tracks = matcher(view)
        assert len(tracks) == (60 if index else 0)
        np.testing.assert_array_equal(tracks.gaps, 1)
        np.testing.assert_array_equal(tracks.positions, view.keypoints[tracks.indices])
        np.testing.assert_array_equal(tracks.ids, tracks.keypoint_ids[tracks.indices])
        for track_id in tracks.ids:
            frames_by_id[track_id].append(index)
    assert all(indices == list(range(indices[0], indices[-1] + 1)) for indices in frames_by_id.values())
    assert np.mean([len(frames_by_id[track_id]) for track_id in tracks.ids]) > 20  # 3 for a random choice
    assert np.mean(np.abs(tracks.positions - (345, 238)).max(1) < 50) < 0.35  # 0.7 of the keypoints


def test_a_selected_track_ends_when_it_drifts():
    world, matcher = PointWorld(count=200), Matcher(Camera(MATRIX), max_tracks=200)
    for index, view in enumerate(observe_translation(world, 7, 0.1, noise=0.02)):
        view.keypoints[:10, 1] += 0.7 * index  # within max_error in each step
        tracks = matcher(view)
        assert np.sum(tracks.indices < 10) in ((9, 10) if 0 < index < 6 else (0,))
    assert len(tracks) >= 185
