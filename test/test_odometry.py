import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.odometry_sequence import FRAME_COUNT, get_extractor, get_sample, get_sequence, match_frames

from superpoint_ros import Camera, Features, Odometry
from superpoint_ros.datatypes import Points, Tracks
from superpoint_ros.errors import InputError, SettingError
from superpoint_ros.evaluation.trajectory_error import align_positions
from superpoint_ros.geometry.pose import make_pose
from superpoint_ros.io.trajectory_files import read_trajectory
from superpoint_ros.matching.frame_matcher import FrameMatcher
from superpoint_ros.messages import cdr
from superpoint_ros.odometry import OdometryEstimate
from superpoint_ros.odometry.estimate import compute_motion
from superpoint_ros.odometry.messages import BODY_FROM_OPTICAL, PathHistory, make_odometry_message

MATRIX = np.array([[400.0, 0, 320], [0, 400, 240], [0, 0, 1]])
PINHOLE = Camera(MATRIX)
FISHEYE = Camera(MATRIX * [[0.5, 1, 1], [1, 0.5, 1], [1, 1, 1]], np.zeros(4), "equidistant")
FOCAL_BASELINE = 120.0  # pixels × meters


def make_poses(count, speed=0.25):
    """A drive along z that turns and rolls."""
    return [
        make_pose(
            cv2.Rodrigues(speed * np.array([0.1, 0.6, 0.3]) * np.sin(index / 7))[0],
            speed * np.array([2 * np.sin(index / 9), 0, index]),
        )
        for index in range(count)
    ]


def simulate_frames(poses, seed=0, camera=PINHOLE, disparity_error=0.0, outlier_ratio=0.0, is_stereo=True):
    """Yield noisy observations of a corridor of points, with track ids and without descriptors."""
    rng, length = np.random.default_rng(seed), poses[-1][2, 3] + 20
    world = rng.uniform([-6, -3, 0], [6, 3, length], (int(25 * length), 3))
    for pose in poses:
        points = (world - pose[:3, 3]) @ pose[:3, :3]
        ids = np.flatnonzero((points[:, 2] > 1.5) & (points[:, 2] < 18) & (np.abs(points[:, 0]) < 1.5 * points[:, 2]))
        normalized, depths = points[ids, :2] / points[ids, 2:], points[ids, 2]
        if camera is FISHEYE:
            radii = np.linalg.norm(normalized, axis=1, keepdims=True)
            normalized = normalized * np.arctan(radii) / radii
        pixels = normalized * camera.focal + MATRIX[:2, 2] + rng.normal(0, 0.4, (len(ids), 2))
        pixels += rng.normal(0, 30, pixels.shape) * (rng.random((len(ids), 1)) < outlier_ratio)
        disparities = FOCAL_BASELINE / depths + disparity_error + rng.normal(0, 0.3, len(ids))
        rays, rows = camera.compute_rays(pixels), np.arange(len(ids))
        positions, with_depth = rays / rays[:, 2:] * (FOCAL_BASELINE / disparities)[:, None], rng.random(len(ids)) < 0.7
        yield (
            Features(pixels, np.ones(len(ids)), np.zeros((len(ids), 0))),
            Tracks(pixels, pixels, rows, ids, rows, rows, 0),
            Points(*(array[with_depth] for array in (positions, disparities * is_stereo, rows, rows, pixels, ids))),
        )


def estimate_all(frames, camera=PINHOLE, **settings):
    odometry = Odometry(camera, **settings)
    return [odometry(*frame, index / 10) for index, frame in enumerate(frames)]


def get_position_errors(estimates, poses):
    return [np.linalg.norm(e.pose[:3, 3] - pose[:3, 3]) for e, pose in zip(estimates, poses, strict=True)]


@pytest.mark.parametrize(
    "options", [{}, {"is_stereo": False}, {"camera": FISHEYE}, {"outlier_ratio": 0.25}], ids=lambda o: "".join(o)
)
def test_simulated_tracks_give_the_true_trajectory(options):
    poses = make_poses(80)
    estimates = estimate_all(simulate_frames(poses, **options), options.get("camera", PINHOLE))
    np.testing.assert_array_equal(estimates[0].pose, np.eye(4))
    assert max(get_position_errors(estimates, poses)) < 0.08  # of 20 m
    assert 2 < sum(estimate.is_keyframe for estimate in estimates) < 30


def test_a_disparity_offset_is_estimated_and_does_not_scale_the_trajectory():
    poses = make_poses(200)
    estimates = estimate_all(simulate_frames(poses, disparity_error=-0.6))  # 6% at the median depth
    distances = [
        np.linalg.norm(end[:3, 3] - start[:3, 3])
        for start, end in (poses[100::99], [e.pose for e in estimates[100::99]])
    ]
    assert distances[1] == pytest.approx(distances[0], rel=0.005)


def test_the_covariances_grow_and_contain_the_errors():
    poses, distances = make_poses(40), []
    for seed in range(4):
        estimates = estimate_all(simulate_frames(poses, seed))
        assert np.trace(estimates[-1].covariance) > 2 * np.trace(estimates[5].covariance)
        for estimate, previous, pose in zip(estimates[1:], poses, poses[1:], strict=False):
            rotation_error = cv2.Rodrigues(estimate.pose[:3, :3] @ pose[:3, :3].T)[0].ravel()
            for error, covariance in (
                (np.r_[estimate.pose[:3, 3] - pose[:3, 3], rotation_error], estimate.covariance),
                (estimate.velocity - 10 * compute_motion(previous, pose), estimate.velocity_covariance),
            ):
                assert np.linalg.eigvalsh(covariance).min() > 0
                distances.append(error @ np.linalg.solve(covariance, error))
    assert max(distances) < 12.6  # the 95% quantile for six degrees of freedom
    assert np.sqrt(np.mean(distances) / 6) > 0.1  # the deviations allow for real sensors, within a factor of ten


def test_a_stationary_camera_adds_no_keyframe_and_does_not_drift():
    poses = [np.eye(4)] * 50
    estimates = estimate_all(simulate_frames(poses), keyframe_ratio=1.0)
    assert sum(estimate.is_keyframe for estimate in estimates) == 1
    assert max(get_position_errors(estimates, poses)) < 0.005


def test_the_state_does_not_grow_over_ten_times_the_frames():
    odometry, sizes = Odometry(PINHOLE, recovery_keyframes=5), []
    for index, frame in enumerate(simulate_frames(make_poses(400, speed=0.6)), start=1):
        assert odometry(*frame)
        if index % 40 == 0:
            sizes.append(len(pickle.dumps(odometry)))
    assert max(sizes) < 1.2 * sizes[0]


def test_frames_without_points_get_a_pose_but_cannot_start_or_extend_the_window():
    poses = make_poses(8)
    frames = [(f, t, p if index in (1, 7) else None) for index, (f, t, p) in enumerate(simulate_frames(poses))]
    first, *estimates = estimate_all(frames, keyframe_ratio=1.0)
    assert first is None
    assert [estimate.is_keyframe for estimate in estimates] == [True, False, False, False, False, False, True]
    assert max(get_position_errors(estimates, np.linalg.inv(poses[1]) @ poses[1:])) < 0.02


def test_tracking_continues_from_the_latest_frame_when_the_keyframe_is_suddenly_out_of_view():
    poses = make_poses(3, speed=0.05)
    frames = list(simulate_frames(poses))
    for index, parity in ((0, 0), (2, 1)):  # these two frames share no point
        features, tracks, points = frames[index]
        ids = np.where(tracks.ids % 2 == parity, tracks.ids, tracks.ids + 10**6 * (index + 1))
        frames[index] = features, replace(tracks, ids=ids), replace(points, ids=ids[points.left_indices])
    estimates = estimate_all(frames, keyframe_ratio=0.1)
    assert not estimates[1].is_keyframe
    assert max(get_position_errors(estimates, poses)) < 0.02


def test_a_stamp_that_goes_back_and_reset_start_a_new_origin():
    frames, odometry = list(simulate_frames(make_poses(4))), Odometry(PINHOLE)
    expected = [odometry(*frame, 10 + index).pose for index, frame in enumerate(frames)]
    np.testing.assert_array_equal([odometry(*frame, index).pose for index, frame in enumerate(frames)], expected)
    odometry.reset()
    np.testing.assert_array_equal(odometry(*frames[3], 20).pose, np.eye(4))
    assert odometry(*frames[3], 20).velocity is None  # no time has passed


def test_invalid_input_is_an_error_and_invalid_points_are_ignored():
    frames = list(simulate_frames(make_poses(3)))
    features, tracks, points = frames[0]
    with pytest.raises(InputError, match="points index keypoints"):
        Odometry(PINHOLE)(features, tracks, replace(points, left_indices=points.left_indices + 1000))
    with pytest.raises(SettingError, match="window_size"):
        Odometry(PINHOLE, window_size=1)
    for _, _, points in frames:
        points.points[:4] = np.array([np.nan, np.inf, 0, -1])[:, None]
    assert max(get_position_errors(estimate_all(frames), make_poses(3))) < 0.02


@pytest.mark.parametrize("stereo", [False, True])
def test_a_rendered_sequence_gives_its_true_trajectory(stereo):
    estimates = estimate_all(match_frames(range(12), stereo), get_sequence().camera)
    assert max(get_position_errors(estimates, get_sequence().poses[:12])) < 0.015


def estimate_samples(samples):
    matcher, camera = FrameMatcher(), get_sequence().camera
    matches = [matcher(sample.features, 0, camera, depth=sample.depth) for sample in samples]
    return estimate_all([(s.features, m.tracks, m.points) for s, m in zip(samples, matches, strict=True)], camera)


def replace_image(image):
    return get_sample(0)._replace(features=get_extractor()(image))


def test_a_covered_lens_and_another_scene_give_no_pose_and_tracking_then_recovers(frames):
    noise = np.random.default_rng(0).integers(0, 8, (240, 320), np.uint8)
    covered = [replace_image(image) for image in (noise * 0, noise, *frames[:3])] * 6
    estimates = estimate_samples([*map(get_sample, range(4)), *covered, *map(get_sample, range(34, FRAME_COUNT))])
    assert estimates[4:34] == [None] * 30
    assert max(get_position_errors(estimates[34:], get_sequence().poses[34:])) < 0.01
    assert (estimates[34].velocity, estimates[34].is_keyframe) == (None, True)


def test_a_first_frame_that_nothing_matches_is_replaced(frames):
    estimates = estimate_samples([replace_image(frames[0]), *map(get_sample, range(4))])
    assert estimates[1] is None
    assert max(get_position_errors(estimates[2:], get_sequence().poses[1:4])) < 0.01


def test_the_message_has_the_twist_and_the_covariance_of_the_base_frame():
    """The camera is 2 m ahead of the base, and turns left about its own center."""
    mounting = make_pose(np.eye(3), [2, 0, 0]) @ BODY_FROM_OPTICAL
    covariance, twist = np.diag([0, 0, 0, 0, 0.01, 0]), np.array([0, 0, 1, 0, -0.5, 0])
    estimate = OdometryEstimate(np.eye(4), covariance, twist, covariance, 100, False)
    message = make_odometry_message(cdr.make_header(0, "odom"), "base_link", estimate, mounting)
    linear, angular = message.twist.twist.linear, message.twist.twist.angular
    assert (linear.x, linear.y, linear.z, angular.x, angular.y, angular.z) == pytest.approx((1, -1, 0, 0, 0, 0.5))
    expected = 0.01 * np.outer(*[[0, -2, 0, 0, 0, 1]] * 2)
    np.testing.assert_allclose([message.pose.covariance, message.twist.covariance], [expected.ravel()] * 2, atol=1e-12)


@pytest.mark.parametrize("max_length", [2, 7, 50])
def test_the_path_is_bounded_and_keeps_both_ends(max_length):
    path, estimate = PathHistory(max_length), OdometryEstimate(np.eye(4), np.eye(6), None, None, 0, False)
    message = make_odometry_message(cdr.make_header(0, "odom"), "camera", estimate, None)
    for stamp in range(300):
        path.add_pose(replace(message, header=cdr.make_header(stamp, "odom")))
        stamps = [cdr.get_stamp(pose.header) for pose in path.make_message().poses]
        assert (stamps[0], stamps[-1], sorted(set(stamps))) == (0, stamp, stamps)
        assert min(stamp + 1, max_length // 2) <= len(stamps) <= max_length


@pytest.mark.parametrize(("name", "max_error"), [("kitti_stereo_a", 0.2), ("hololens_rgbd_a", 0.035)])
def test_real_sequences_are_tracked_accurately(superpoint, data, tmp_path, name, max_error):
    assert superpoint("extract", data / "odometry" / name, "-o", tmp_path / "path.tum")[0] == 0
    positions, true_positions = (
        read_trajectory(path).poses[:, :3, 3]
        for path in (tmp_path / "path.tum", data / "odometry" / name / "groundtruth.txt")
    )
    assert np.sqrt(((align_positions(positions, true_positions) - true_positions) ** 2).sum(1).mean()) < max_error
