import struct
import zlib
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.odometry_sequence import BASELINE, get_calibration, get_sample, get_sequence, make_header, match_frames

from superpoint_ros.adapters.rtabmap import RGBD_IMAGE, RgbdImageEncoder
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.camera import StereoCalibration
from superpoint_ros.matching.depth import back_project_depth
from superpoint_ros.messages import cdr


def decode_message(message):
    """Return the message after serialization, with its keypoints, points and descriptors as arrays."""
    message = cdr.deserialize(cdr.serialize(message), RGBD_IMAGE)
    data = message.descriptors.tobytes()
    row_count, column_count, matrix_type = struct.unpack("<3i", data[-12:])
    descriptors = np.frombuffer(zlib.decompress(data[:-12]), {0: np.uint8, 5: np.float32}[matrix_type])
    keypoints = np.array([(keypoint.pt.x, keypoint.pt.y) for keypoint in message.key_points])
    points = np.array([(point.x, point.y, point.z) for point in message.points])
    assert len(keypoints) == len(points) == row_count
    return message, keypoints, points, descriptors.reshape(row_count, column_count)


def assert_points_project_to_keypoints(message, keypoints, points):
    has_point = np.isfinite(points[:, 2])
    assert 100 < has_point.sum() < len(points)
    projected = points[has_point] @ message.rgb_camera_info.p.reshape(3, 4)[:, :3].T
    np.testing.assert_allclose(projected[:, :2] / projected[:, 2:], keypoints[has_point], atol=0.01)


def encode_rgbd(features, camera=None):
    sample, camera = get_sample(0), camera or get_sequence().camera
    points = back_project_depth(features, sample.depth, camera)
    return RgbdImageEncoder().encode_rgbd(make_header(0), sample.image, sample.depth, camera, features, points)


def test_an_rgbd_message_holds_the_images_and_one_row_for_each_keypoint():
    sample = get_sample(0)
    message, keypoints, points, descriptors = decode_message(encode_rgbd(sample.features))
    np.testing.assert_array_equal(keypoints, sample.features.keypoints)
    np.testing.assert_allclose(descriptors, sample.features.descriptors, atol=1e-5)
    assert_points_project_to_keypoints(message, keypoints, points)
    assert (message.rgb.encoding, message.rgb.data.tobytes()) == ("mono8", sample.image.tobytes())
    assert (message.depth.encoding, message.depth.width, message.depth.step) == ("16UC1", 320, 640)
    np.testing.assert_allclose(message.depth.data.view("<u2").reshape(240, 320), sample.depth * 1000, atol=0.51)


def test_int8_descriptors_become_unit_floats_and_bit_strings_stay():
    features = get_sample(0).features
    quantized = np.rint(features.descriptors * 127).astype(np.int8)
    np.testing.assert_allclose(
        decode_message(encode_rgbd(replace(features, descriptors=quantized)))[3], features.descriptors, atol=0.02
    )
    bits = np.packbits(quantized > 0, axis=1)
    np.testing.assert_array_equal(decode_message(encode_rgbd(replace(features, descriptors=bits)))[3], bits)


@pytest.mark.parametrize("model", ["plumb_bob", "equidistant"])
def test_raw_images_are_rectified_together_with_their_keypoints(model):
    camera = replace(get_sequence().camera, distortion=[-0.2, 0.05, 0, 0], model=model)
    message, keypoints, points, _ = decode_message(encode_rgbd(get_sample(0).features, camera))
    assert not message.rgb_camera_info.d.any()
    assert_points_project_to_keypoints(message, keypoints, points)
    x, y = np.rint(keypoints).astype(int).T
    errors = message.depth.data.view("<u2").reshape(240, 320)[y, x] / 1000 - points[:, 2]
    assert np.nanpercentile(np.abs(errors), 95) < 0.05


def test_a_stereo_message_holds_the_right_image_and_the_baseline():
    ((features, _, points),) = match_frames([0], stereo=True)
    images, encoder = (get_sample(0).image, get_sample(0, BASELINE).image), RgbdImageEncoder()
    message, keypoints, positions, _ = decode_message(
        encoder.encode_stereo(make_header(0), *images, get_calibration(), features, points)
    )
    assert_points_project_to_keypoints(message, keypoints, positions)
    assert message.depth.data.tobytes() == images[1].tobytes()
    assert -message.depth_camera_info.p[3] / message.depth_camera_info.p[0] == pytest.approx(BASELINE)

    # A right camera that is rotated about its center gives the same rectified pair.
    camera, rotation = get_sequence().camera, cv2.Rodrigues(np.array([0.03, -0.02, 0.04]))[0]
    raw_image = cv2.warpPerspective(images[1], camera.matrix @ rotation @ np.linalg.inv(camera.matrix), (320, 240))
    calibration = StereoCalibration(camera, camera, 0, np.c_[rotation, rotation @ [-BASELINE, 0, 0]])
    message = encoder.encode_stereo(make_header(0), images[0], raw_image, calibration, features, points)
    assert np.median(cv2.absdiff(message.depth.data.reshape(240, 320), images[1])) <= 4

    vertical = StereoCalibration(camera, replace(camera, vertical_baseline=BASELINE))
    with pytest.raises(InputError, match="horizontal stereo pair"):
        encoder.encode_stereo(make_header(0), *images, vertical, features, points)


def test_a_frame_without_keypoints_gives_no_message():
    features = get_sample(0).features
    empty = replace(features, **{name: getattr(features, name)[:0] for name in ("keypoints", "scores", "descriptors")})
    assert encode_rgbd(empty) is None
