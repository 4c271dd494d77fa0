from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.odometry_sequence import BASELINE, FRAME_PERIOD, get_sample, get_sequence, make_header, match_frames

from superpoint_ros import Camera
from superpoint_ros.adapters.vins import ID_COUNT, VINS_MESSAGE, VinsFeatureEncoder, apply_vins_defaults
from superpoint_ros.datatypes import Tracks
from superpoint_ros.messages import cdr
from superpoint_ros.settings.matcher import MatcherSettings


def parse_message(data):
    """Return {id: [(camera_id, x, y, u, v, velocity x, velocity y), ...]}, indexing channels as the estimator does."""
    message, observations = cdr.deserialize(data, VINS_MESSAGE), {}
    assert len(message.channels) == 9
    for point, (feature_id, camera_id, *values, _, _, _) in zip(
        message.points, zip(*(channel.values for channel in message.channels), strict=True), strict=True
    ):
        assert point.z == 1
        observations.setdefault(int(feature_id), []).append((camera_id, point.x, point.y, *values))
    assert all([row[0] for row in rows] in ([0], [0, 1]) for rows in observations.values())
    return observations


def encode_sequence(frame_count, stereo, settings):
    encoder, camera, frames = VinsFeatureEncoder(), get_sequence().camera, {}
    for index, (_, tracks, points) in enumerate(match_frames(range(frame_count), stereo, settings)):
        right = (points, get_sample(index, BASELINE).features, camera) if stereo else ()
        if message := encoder.encode(make_header(index), tracks, camera, *right):
            frames[index] = parse_message(cdr.serialize(message))
    assert list(frames) == list(range(1, frame_count))
    return frames


def get_true_motion(first, second):
    return np.linalg.inv(get_sequence().poses[second]) @ get_sequence().poses[first]


def compute_angle(first, second):
    return np.degrees(np.linalg.norm(cv2.Rodrigues(first @ second.T)[0]))


def test_a_solver_recovers_the_metric_motion_from_stereo_messages_alone():
    frames, motion = encode_sequence(12, True, apply_vins_defaults(MatcherSettings())), np.eye(4)
    for index in range(1, 11):
        shared = [(rows, frames[index + 1][i]) for i, rows in frames[index].items() if i in frames[index + 1]]
        left, right, following = np.array([(*a, b[0]) for a, b in shared if len(a) == 2])[..., 1:3].swapaxes(0, 1)
        points = np.c_[left, np.ones(len(left))] * BASELINE / (left - right)[:, :1]
        _, rotation, translation, _ = cv2.solvePnPRansac(
            points, following.copy(), np.eye(3), None, reprojectionError=0.005
        )
        motion = np.block([[cv2.Rodrigues(rotation)[0], translation], [0, 0, 0, 1]]) @ motion
    expected = get_true_motion(1, 11)
    assert np.linalg.norm(expected[:3, 3]) > 0.2
    assert np.linalg.norm(motion[:3, 3] - expected[:3, 3]) < 0.03
    assert compute_angle(motion[:3, :3], expected[:3, :3]) < 0.7
    assert all(75 <= len(frame) <= 150 for frame in frames.values())


def test_a_solver_recovers_the_rotation_and_the_direction_from_mono_messages_alone():
    frames = encode_sequence(12, False, apply_vins_defaults(MatcherSettings()))
    first, last = np.array([(frames[1][i][0], frames[11][i][0]) for i in frames[1] if i in frames[11]]).swapaxes(0, 1)
    pairs = first[:, 1:3].copy(), last[:, 1:3].copy()
    essential, _ = cv2.findEssentialMat(*pairs, np.eye(3), cv2.USAC_ACCURATE, threshold=0.004)
    _, rotation, direction, _ = cv2.recoverPose(essential, *pairs)
    expected = get_true_motion(1, 11)
    assert compute_angle(rotation, expected[:3, :3]) < 1.5
    assert direction.ravel() @ expected[:3, 3] / np.linalg.norm(expected[:3, 3]) > 0.97


def test_ids_have_no_gaps_and_velocities_are_differences_even_if_the_tracks_have_gaps():
    assert any((tracks.gaps > 1).any() for _, tracks, _ in match_frames(range(8)))
    frames = encode_sequence(8, True, MatcherSettings())
    for feature_id in set().union(*frames.values()):
        indices = [index for index, frame in frames.items() if feature_id in frame]
        assert indices == list(range(indices[0], indices[-1] + 1))
    for feature_id, rows in frames[5].items():
        previous_rows = frames[4].get(feature_id, [])
        for row, previous in zip(rows, previous_rows + rows[len(previous_rows) :], strict=False):
            assert row[5:] == pytest.approx(np.subtract(row[1:3], previous[1:3]) * 1e9 / FRAME_PERIOD, abs=1e-4)


def make_tracks(pixels, ids):
    pixels, ones = np.array(pixels, np.float32).reshape(-1, 2), np.ones(len(ids), np.intp)
    return Tracks(pixels, pixels, np.arange(len(ids)), np.array(ids, np.intp), ones, ones, len(ids))


def test_large_track_ids_stay_distinct_and_an_empty_frame_ends_all_tracks():
    encoder, camera = VinsFeatureEncoder(), get_sequence().camera
    tracks = make_tracks([[10, 20], [30, 40]], [ID_COUNT * 4, ID_COUNT * 4 + 1])
    messages = [encoder.encode(make_header(i), t, camera) for i, t in enumerate((tracks, make_tracks([], []), tracks))]
    assert messages[1] is None
    assert [message.channels[0].values.tolist() for message in messages[::2]] == [[0, 1], [2, 3]]


def test_points_are_undistorted_and_rays_behind_a_fisheye_are_omitted():
    camera = Camera([[100, 0, 200], [0, 100, 200], [0, 0, 1]], np.zeros(4), "equidistant")
    tracks = make_tracks([[300, 200], [390, 200]], [7, 8])
    ((row,),) = parse_message(cdr.serialize(VinsFeatureEncoder().encode(make_header(0), tracks, camera))).values()
    assert row[1:5] == pytest.approx((np.tan(1), 0, 300, 200), abs=1e-4)
    assert apply_vins_defaults(replace(MatcherSettings(), max_tracks=80)).max_tracks == 80
