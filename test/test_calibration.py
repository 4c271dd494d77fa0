"""Calibration files and messages, and the camera model."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from superpoint_ros import Camera
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.calibration_files import read_calibrations
from superpoint_ros.geometry.camera import check_depth_registration, is_calibrated
from superpoint_ros.geometry.pose import invert_pose, make_pose_from_quaternion
from superpoint_ros.geometry.transform_tree import TransformTree

K = np.array([[400.0, 0, 321], [0, 401, 239], [0, 0, 1]])
D = [-0.25, 0.07, 0.001, -0.002]
ROS_FILE = f"""image_width: 640
image_height: 480
camera_matrix: {{rows: 3, cols: 3, data: {K.ravel().tolist()}}}
distortion_coefficients: {{rows: 1, cols: 4, data: {D}}}
projection_matrix: {{data: [380, 0, 320, -38, 0, 380, 240, 0, 0, 0, 1, 0]}}
"""
KALIBR_CAMERA = f"intrinsics: [400, 401, 321, 239], resolution: [640, 480], distortion_coeffs: {D}"
ORB_SLAM_FILE = "%YAML:1.0\nCamera.width: 640\nCamera.height: 480\n" + "".join(
    f"Camera1.{name}: {value}\n" for name, value in zip(("fx", "fy", "cx", "cy"), (400, 401, 321, 239), strict=True)
)
PINHOLE, FISHEYE = "plumb_bob", "equidistant"


def write_file(directory, text, name="camera.yaml"):
    (directory / name).write_text(text)
    return directory / name


def make_info(**changes):
    fields = {"width": 640, "height": 480, "distortion_model": PINHOLE, "d": [*D, 0], "k": K.ravel()}
    fields |= {"r": np.zeros(9), "p": np.c_[K, [0, 0, 0]].ravel(), "binning_x": 0, "binning_y": 0}
    return SimpleNamespace(**fields | {"roi": SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0)} | changes)


@pytest.mark.parametrize(
    ("text", "model"),
    [
        (ROS_FILE + "distortion_model: plumb_bob", PINHOLE),
        (ROS_FILE + "distortion_model: Equidistant", FISHEYE),
        (ROS_FILE + "camera_model: fisheye", FISHEYE),
        (ROS_FILE + "fisheye_model: 0", PINHOLE),
        (
            "model_type: KANNALA_BRANDT\nimage_width: 640\nimage_height: 480\nprojection_parameters: "
            "{k2: -0.25, k3: 0.07, k4: 0.001, k5: -0.002, mu: 400, mv: 401, u0: 321, v0: 239}",
            FISHEYE,
        ),
        (
            "Camera.fx: 1\nLEFT.width: 640\nLEFT.height: 480\n"
            + "".join(f"{side}.K: {K.tolist()}\n{side}.D: {[*D, 0]}\n" for side in ("LEFT", "RIGHT")),
            PINHOLE,
        ),
        (f"cam0: {{{KALIBR_CAMERA}, camera_model: pinhole, distortion_model: radtan}}", PINHOLE),
        (f"cam0: {{{KALIBR_CAMERA}, camera_model: pinhole, distortion_model: equi}}", FISHEYE),
        (f"%YAML:1.0\n{{{KALIBR_CAMERA}, distortion_model: radial-tangential}}", PINHOLE),
        (f"height: 480\nwidth: 640\ndistortion_model: plumb_bob\nd: {D}\nk: {K.ravel().tolist()}\n---\n", PINHOLE),
        (f'{{"K": {K.tolist()}, "D": [{D}], "image_size": [640, 480], "fisheye": true}}', FISHEYE),
        (ORB_SLAM_FILE + "Camera1.k1: -0.25\nCamera1.k2: 0.07\nCamera1.p1: 1e-3\nCamera1.p2: -2e-3", PINHOLE),
        (
            ORB_SLAM_FILE
            + 'Camera.type: "KannalaBrandt8"\n'
            + "".join(f"Camera1.k{i + 1}: {D[i]}\n" for i in range(4)),
            FISHEYE,
        ),
        (
            "# oST version 5.0 parameters\n\n[image]\n\nwidth\n640\n\nheight\n480\n\n[narrow_stereo]\n\ncamera matrix\n"
            "400 0 321\n0 401 239\n0 0 1\n\n"
            "distortion\n-0.25 0.07 0.001 -2e-3 0\n\nrectification\n1 0 0\n0 1 0\n0 0 1\n",
            PINHOLE,
        ),
    ],
)
def test_each_format_gives_the_same_camera(tmp_path, text, model):
    camera = Camera.from_yaml(write_file(tmp_path, text))
    assert (camera.model, camera.size) == (model, (640, 480))
    np.testing.assert_array_equal(camera.matrix, K)
    np.testing.assert_array_equal(camera.distortion[:4], D)


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
def test_opencv_file_storage_is_read_with_its_fisheye_flag(tmp_path, suffix):
    storage = cv2.FileStorage(str(path := tmp_path / f"camera{suffix}"), cv2.FILE_STORAGE_WRITE)
    for name, value in {"image_width": 640, "image_height": 480, "fisheye_model": 1, "camera_matrix": K}.items():
        storage.write(name, value)
    storage.write("distortion_coefficients", np.array(D)[:, None])
    storage.release()
    assert Camera.from_yaml(path) == Camera(K, D, FISHEYE, (640, 480))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROS_FILE, "4 distortion coefficients and no lens model"),
        (ROS_FILE + "distortion_model: fov", "unknown lens model 'fov'"),
        (ROS_FILE + "distortion_model: plumb_bob\ncamera_model: fisheye", "disagree"),
        (f"cam0: {{{KALIBR_CAMERA}, camera_model: omni, distortion_model: radtan}}", "unknown lens model 'omni'"),
        (f"K: {K.T.tolist()}\nD: [0, 0, 0, 0, 0]", "transposed"),
        (f"K: {[0] * 9}\nD: []", "K is zero"),
        ("K: [1, 2, x]\nD: []", "'x', which is not a finite number"),
        ("name: left", "no camera_matrix"),
        ("", "empty"),
    ],
)
def test_an_ambiguous_or_invalid_calibration_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"camera\.yaml.*{cause}"):
        Camera.from_yaml(write_file(tmp_path, text))


def test_a_rectified_image_uses_the_projection_matrix(tmp_path):
    camera = Camera.from_yaml(write_file(tmp_path, ROS_FILE), rectified=True)
    assert (camera.focal, camera.baseline, camera.vertical_baseline, camera.distortion.any()) == (380, 0.1, 0, False)
    vertical = Camera.from_info(make_info(p=[380, 0, 320, 0, 0, 400, 240, -30, 0, 0, 1, 0]), rectified=True)
    assert (vertical.baseline, vertical.vertical_baseline) == (0, 0.075)


def test_a_camchain_is_selected_by_topic_and_gives_the_relative_pose(tmp_path):
    camera = f"{KALIBR_CAMERA}, distortion_model: radtan"
    pose = [[1, 0, 0, -0.11], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    text = f"cam0: {{{camera}, rostopic: /a/image}}\ncam1: {{{camera.replace('400', '410')}, rostopic: /b/image, "
    path = write_file(tmp_path, f"{text}T_cn_cnm1: {pose}}}")
    names = "", "/a/image", "/b/image/compressed", "cam1", "/stereo/right/image"
    assert [Camera.from_yaml(path, name=name).focal for name in names] == [400, 400, 410, 410, 410]
    assert Camera.from_yaml(path, name="/b/image_rect").focal == 410
    with pytest.raises(InputError, match="no camera for /color/image: it has a/image, b/image"):
        Camera.from_yaml(path, name="/color/image")
    np.testing.assert_array_equal(read_calibrations(path)[1].camera_from_rig, pose)


@pytest.mark.parametrize("rectified", [False, True])
def test_binning_and_roi_keep_each_ray_on_its_pixel(rectified):
    roi = SimpleNamespace(x_offset=100, y_offset=60, width=400, height=300)
    full = Camera.from_info(make_info(), rectified)
    cropped = Camera.from_info(make_info(binning_x=2, binning_y=4, roi=roi), rectified)
    assert cropped.size == (200, 75)
    pixels = np.array([[0.0, 0], [199, 74], [80, 30]])
    sensor_pixels = pixels * [2, 4] + [100.5, 61.5]  # the center of each 2×4 bin
    np.testing.assert_allclose(cropped.compute_rays(pixels), full.compute_rays(sensor_pixels), atol=1e-5)


def test_a_zero_k_is_uncalibrated_and_an_unknown_model_is_an_error():
    assert is_calibrated(make_info())
    assert not is_calibrated(make_info(k=np.zeros(9)))
    with pytest.raises(InputError, match="unknown lens model 'double_sphere'"):
        Camera.from_info(make_info(distortion_model="double_sphere", d=[]))


def test_depth_must_share_the_frame_size_and_intrinsics_of_the_image():
    camera, size = Camera(K), (640, 480)
    check_depth_registration(camera, camera, "/color", "color", size, size)
    check_depth_registration(camera, None, "color", "", size, size)
    for arguments, cause in [
        ((camera, "color", "depth", size, size), "frame_id is 'depth'"),
        ((camera, "color", "color", size, (320, 240)), "size is 320×240"),
        ((Camera(K * [[1.02], [1], [1]]), "color", "color", size, size), r"fx, fy, cx, cy are \[408"),
    ]:
        with pytest.raises(InputError, match=f"not registered.*{cause}"):
            check_depth_registration(camera, *arguments)


def test_the_transform_tree_connects_frames_through_their_common_ancestor():
    rng, tree, poses = np.random.default_rng(0), TransformTree(), {}
    for parent, child in [("base", "left"), ("/left", "left_optical"), ("base", "right"), ("map", "other")]:
        position, xyzw = rng.normal(size=3), (q := rng.normal(size=4)) / np.linalg.norm(q)
        poses[child] = make_pose_from_quaternion(position, xyzw)
        translation, rotation = (SimpleNamespace(**dict(zip("xyzw", v, strict=False))) for v in (position, xyzw))
        transform = SimpleNamespace(translation=translation, rotation=rotation)
        entry = SimpleNamespace(header=SimpleNamespace(frame_id=parent), child_frame_id=child, transform=transform)
        tree.add_message(SimpleNamespace(transforms=[entry]))
    expected = invert_pose(poses["right"]) @ poses["left"] @ poses["left_optical"]
    np.testing.assert_allclose(tree.lookup_transform("right", "left_optical"), expected, atol=1e-12)
    assert tree.lookup_transform("right", "other") is None
