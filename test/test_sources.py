"""Image files, directories and dataset layouts."""

import os
import sqlite3
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

from superpoint_ros.errors import InputError
from superpoint_ros.images import rotate_upright, to_stored_coordinates
from superpoint_ros.io.sources import SourceOptions, open_source
from superpoint_ros.io.sources.loading import LoadStatistics, load_frames

IMAGE = np.arange(24 * 32, dtype=np.uint8).reshape(24, 32)
STEREO, DEPTH, AUTO = (SourceOptions(sensors=sensors) for sensors in ("stereo", "depth", "auto"))
ROS_CALIBRATION = (
    "K: [40, 0, 16, 0, 40, 12, 0, 0, 1]\nD: [0.1, 0, 0, 0, 0]\nP: [38, 0, 16, 0, 0, 38, 12, 0, 0, 0, 1, 0]"
)
STAMP = 1403638518077829376


def write_files(root, contents):
    """Write each text, or each array as a PNG file."""
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else cv2.imencode(".png", content)[1])
    return root


def load_all(source):
    statistics = LoadStatistics()
    return list(load_frames(source.iter_frames(), statistics)), statistics


def list_names(path):
    return [frame.name for frame in open_source(path).iter_frames()]


@pytest.mark.parametrize(
    "names",
    [
        ["frame7.png", "Frame10.PNG", "frame100.jpg"],
        [f"img.{index}.png" for index in range(1, 13)],
        [f"cam0.{index}.png" for index in range(1, 13)],
        ["1305031102.05.png", "1305031102.175304.png", "1305031102.2.png", "1305031103.png"],
        [f"{STAMP + index}.png" for index in range(3)],
        ["cover.png", "day2/b/1.png", "day10/0.png", os.fsdecode(b"day10/caf\xe9.png")],
    ],
)
def test_a_directory_is_read_recursively_in_natural_order(tmp_path, names):
    assert list_names(write_files(tmp_path, dict.fromkeys(names, IMAGE))) == names


def test_linked_directories_are_followed_once(tmp_path):
    write_files(tmp_path, {"input/a.png": IMAGE, "other/b.png": IMAGE})
    (tmp_path / "input/link").symlink_to(tmp_path / "other")
    (tmp_path / "other/cycle").symlink_to(tmp_path / "input")
    assert list_names(tmp_path / "input") == ["a.png", "link/b.png"]


def test_every_file_that_is_not_read_is_reported(tmp_path, caplog):
    write_files(
        tmp_path, {"a.png": IMAGE, "a.dng": "", "._a.png": "", "b.HEIC": "", "c.mov": "", "my_depth/a.png": IMAGE}
    )
    frames, statistics = load_all(open_source(tmp_path))
    assert [loaded.frame.name for loaded in frames] == ["a.png"]
    assert "b.HEIC: HEIC images are not supported" in statistics.incomplete_reason
    assert "ignored 4 files" in caplog.text
    assert "._a.png, a.dng, c.mov, my_depth/a.png" in caplog.text


def test_a_programming_error_is_not_a_bad_frame(tmp_path):
    frame = next(open_source(write_files(tmp_path, {"a.png": IMAGE})).iter_frames())
    with pytest.raises(ValueError, match="invalid literal"):
        list(load_frames([replace(frame, load=lambda: int("x"))], LoadStatistics()))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_stay_as_stored_and_rotate_as_a_viewer_does(tmp_path, suffix, orientation):
    (exif := PIL.Image.Exif())[0x0112] = orientation
    PIL.Image.fromarray(IMAGE).save(tmp_path / f"a{suffix}", exif=exif, quality=100)
    frame = next(open_source(tmp_path).iter_frames())
    stored = frame.load()
    np.testing.assert_allclose(stored, IMAGE, atol=2)
    reference = PIL.Image.fromarray(stored)
    reference.info["exif"] = exif.tobytes()
    upright = rotate_upright(stored, frame.exif.orientation)
    np.testing.assert_array_equal(upright, PIL.ImageOps.exif_transpose(reference))
    x, y = to_stored_coordinates(np.array([[3, 5]], np.float32), orientation, (32, 24))[0].astype(int)
    assert stored[y, x] == upright[5, 3]


def test_exif_gives_the_focal_length_and_distinguishes_lenses(tmp_path):
    sensor_tags = {0x920A: 5.0, 0xA20E: 160.0, 0xA210: 3, 0xA002: 64}  # 16 pixels per mm before it was halved
    for index, tags in enumerate([{0xA405: 26}, {0xA405: 52}, sensor_tags, {}]):
        (exif := PIL.Image.Exif())[0x8769] = tags
        PIL.Image.fromarray(IMAGE).save(tmp_path / f"{index}.jpg", exif=exif)
    results = [frame.exif for frame in open_source(tmp_path).iter_frames()]
    assert [exif.focal_length for exif in results] == pytest.approx([24.04, 48.07, 40, 0], abs=0.01)
    assert len({exif.camera_id for exif in results}) == 4


def test_a_photograph_may_exceed_the_limit_of_a_message(tmp_path):
    PIL.Image.new("1", (16400, 2100)).save(tmp_path / "a.png")
    assert next(open_source(tmp_path).iter_frames()).load().shape == (2100, 16400)


def test_each_page_of_a_tiff_stack_is_a_frame(tmp_path):
    pages = [IMAGE.astype(np.uint16) * scale for scale in (1, 9, 200)]
    cv2.imwritemulti(str(tmp_path / "stack.tif"), pages)
    np.testing.assert_array_equal([loaded.image for loaded in load_all(open_source(tmp_path / "stack.tif"))[0]], pages)


def test_the_calibration_follows_image_geometry_and_its_absence_is_reported(tmp_path, caplog):
    write_files(tmp_path, {"a.png": IMAGE})
    assert open_source(tmp_path).load_camera() is None
    assert "no calibration in camera.yaml: pass --camera" in caplog.text
    write_files(tmp_path, {"camera.yaml": f"K: {[0] * 9}\nD: []"})
    assert open_source(tmp_path).load_camera() is None
    write_files(tmp_path, {"camera.yaml": ROS_CALIBRATION, "other.yaml": ROS_CALIBRATION.replace("40", "50")})
    options = [
        SourceOptions(),
        SourceOptions(image_geometry="rectified"),
        SourceOptions(camera_file=tmp_path / "other.yaml"),
    ]
    cameras = [open_source(tmp_path, entry).load_camera() for entry in options]
    assert [(camera.focal, camera.distortion[0]) for camera in cameras] == [(40, 0.1), (38, 0), (50, 0.1)]


def test_tum_depth_is_paired_by_the_nearest_stamp_at_5000_counts_per_meter(tmp_path, caplog):
    contents = {f"rgb/{name}.png": IMAGE for name in ("a", "b", "c", "unlisted")}
    contents |= {f"depth/{meters}.png": np.full((24, 32), 5000 * meters, np.uint16) for meters in (1, 2, 3)}
    contents["rgb.txt"] = "10.00 rgb/a.png\n10.10 rgb/b.png\n10.20 rgb/c.png"
    contents["depth.txt"] = "9.985 depth/1.png\n10.005 depth/2.png\n10.19 depth/3.png"
    write_files(tmp_path, contents)
    assert "depth.txt is not used: pass --depth" in open_source(tmp_path).describe_unused_sensors()
    assert "not listed in rgb.txt): rgb/unlisted.png" in caplog.text
    with pytest.raises(InputError, match=r"no right camera.*no calibration"):
        open_source(tmp_path, AUTO)
    source = open_source(write_files(tmp_path, {"camera.yaml": ROS_CALIBRATION}), AUTO)
    frames, statistics = load_all(source)
    assert [None if loaded.depth is None else loaded.depth[0, 0] for loaded in frames] == [2, None, 3]
    assert (source.sensors, source.depth_scale, statistics.unpaired_count) == ("depth", 5000, 1)
    assert set(source.list_files()) == set(tmp_path.rglob("*.*")) - {tmp_path / "rgb/unlisted.png"}
    assert load_all(open_source(tmp_path, replace(DEPTH, depth_scale=1000)))[0][0].depth[0, 0] == 10
    write_files(tmp_path, {"depth/1.png": np.ones((12, 16), np.uint16)})
    with pytest.raises(InputError, match="not registered"):
        open_source(tmp_path, DEPTH)


def test_a_right_image_directory_is_paired_by_name(tmp_path):
    contents = {"images/0.png": IMAGE, "images/1.png": IMAGE, "images_right/1.png": IMAGE + 1}
    write_files(tmp_path, contents | dict.fromkeys(("camera.yaml", "camera_right.yaml"), ROS_CALIBRATION))
    with pytest.raises(InputError, match="--right-from-left"):
        open_source(tmp_path, STEREO)
    assert open_source(tmp_path, replace(STEREO, baseline=0.2)).load_stereo_calibration().baseline == 0.2
    source = open_source(write_files(tmp_path, {"T_right_left.txt": "1 0 0 -0.1\n0 1 0 0\n0 0 1 0"}), STEREO)
    assert source.load_stereo_calibration().right_from_left[0, 3] == -0.1
    first, second = load_all(source)[0]
    assert first.right_image is None
    np.testing.assert_array_equal(second.right_image, IMAGE + 1)


@pytest.mark.parametrize("dataset", ["euroc", "tum_vi"])
def test_the_euroc_layout(tmp_path, dataset):
    contents, camchain = {}, ""
    for index, x in enumerate((0.5, 0.6)):
        contents[f"mav0/cam{index}/data/{STAMP}.png"] = IMAGE + index
        contents[f"mav0/cam{index}/data.csv"] = f"#timestamp [ns],filename\r\n{STAMP},{STAMP}.png\r\n"
        lens = f"resolution: [32, 24], intrinsics: [{45 + index}, 45, 16, 12], distortion_model: equidistant"
        pose = [1, 0, 0, x if dataset == "euroc" else -x, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]
        if dataset == "euroc":
            sensor = f"%YAML:1.0\n{{{lens}, distortion_coefficients: [0.1, 0, 0, 1e-05], T_BS: {{data: {pose}}}}}"
            contents[f"mav0/cam{index}/sensor.yaml"] = sensor
        else:
            camchain += f"cam{index}: {{{lens}, distortion_coeffs: [0.1, 0, 0, 0], T_cam_imu: {pose}}}\n"
            contents["dso/camchain.yaml"] = camchain
    ground_truth_directory = "state_groundtruth_estimate0" if dataset == "euroc" else "mocap0"
    contents[f"mav0/{ground_truth_directory}/data.csv"] = f"{STAMP},1,2,3,0,0,0,1"  # rotated by 180° about z
    source = open_source(write_files(tmp_path, contents), STEREO)
    (loaded,) = load_all(source)[0]
    assert (loaded.frame.time, loaded.right_image[0, 0]) == (STAMP, 1)
    left, right, _, right_from_left = source.load_stereo_calibration()
    assert (left.focal, right.focal, right.model) == (45, 46, "equidistant")
    np.testing.assert_allclose(right_from_left[:3, 3], [-0.1, 0, 0], atol=1e-12)
    np.testing.assert_allclose(source.load_ground_truth().interpolate_pose(STAMP)[:3, 3], [0.5, 2, 3], atol=1e-12)
    assert open_source(tmp_path, SourceOptions("cam1")).load_camera().focal == 46
    assert not open_source(tmp_path, SourceOptions(image_geometry="rectified")).load_camera().distortion.any()


def test_the_kitti_odometry_layout(tmp_path, caplog):
    contents = {
        f"sequences/07/image_{camera}/00000{index}.png": IMAGE + camera for camera in (0, 1) for index in (0, 1)
    }
    contents["sequences/07/image_2/000000.png"] = IMAGE
    contents["sequences/07/times.txt"] = "0.000000e+00\n1.037359e-01\n"
    contents["sequences/07/calib.txt"] = "P0: 70 0 16 0 0 70 12 0 0 0 1 0\nP1: 70 0 16 -35 0 70 12 0 0 0 1 0\n"
    contents["poses/07.txt"] = "1 0 0 0 0 1 0 0 0 0 1 0\n1 0 0 2 0 1 0 0 0 0 1 0"
    source = open_source(write_files(tmp_path, contents) / "sequences/07", AUTO)
    assert "--topic selects the camera): image_2/000000.png" in caplog.text
    assert [(f.frame.time, f.right_image[0, 0]) for f in load_all(source)[0]] == [(0, 1), (103735900, 1)]
    assert (source.load_camera().focal, source.load_stereo_calibration().right.baseline) == (70, 0.5)
    assert source.load_ground_truth().interpolate_pose(103735900)[0, 3] == 2
    right_source = open_source(source.path, SourceOptions("image_1"))
    assert right_source.load_ground_truth().interpolate_pose(103735900)[0, 3] == 2.5


@pytest.mark.parametrize(("image", "focal", "distortion"), [(IMAGE, 90, -0.3), (IMAGE[:16, :30], 70, 0)])
def test_the_image_size_tells_whether_a_kitti_raw_drive_is_rectified(tmp_path, image, focal, distortion):
    contents = {"calib_cam_to_cam.txt": "calib_time: 09-Jan-2012 13:57:47\ncorner_dist: 9.95e-02\n"}
    for index in (0, 1):
        entries = {"S": "32 24", "K": "90 0 16 0 90 12 0 0 1", "D": "-0.3 0 0 0 0", "T": f"{-0.5 * index} 0 0"}
        entries |= dict.fromkeys(("R", "R_rect"), "1 0 0 0 1 0 0 0 1")
        entries |= {"S_rect": "3e+01 16", "P_rect": f"70 0 15 {-35 * index} 0 70 8 0 0 0 1 0"}
        contents["calib_cam_to_cam.txt"] += "".join(f"{key}_0{index}: {value}\n" for key, value in entries.items())
        contents[f"drive/image_0{index}/data/0000000000.png"] = image
        contents[f"drive/image_0{index}/timestamps.txt"] = f"2011-09-26 13:02:25.9{index}4389445\n"
    source = open_source(write_files(tmp_path, contents) / "drive", STEREO)
    assert source.stamps == [1317042145_904389445]
    assert load_all(source)[0][0].right_image is not None
    left, right, _, right_from_left = source.load_stereo_calibration()
    assert (left.focal, left.distortion[0], left.size) == (focal, distortion, image.shape[::-1])
    assert (right.baseline if right_from_left is None else -right_from_left[0, 3]) == 0.5


def test_the_camera_flag_reaches_the_colmap_database(superpoint, tmp_path, frames):
    calibration = "K: [230, 0, 160, 0, 230, 120, 0, 0, 1]\nD: [0.1, 0, 0, 0]\ncamera_model: fisheye"
    write_files(tmp_path, {"input/0.png": frames[0], "ost.yaml": calibration})
    status, text = superpoint(
        "extract", tmp_path / "input", "-o", tmp_path / "out.db", "--camera", tmp_path / "ost.yaml"
    )
    assert status == 0, text
    with closing(sqlite3.connect(tmp_path / "out.db")) as database:
        model, parameters = database.execute("SELECT model, params FROM cameras").fetchone()
    assert (model, np.frombuffer(parameters).tolist()) == (5, [230, 230, 160.5, 120.5, 0.1, 0, 0, 0])


def test_an_opencv_stereo_file_gives_both_cameras_and_must_be_in_meters(tmp_path):
    cameras = "".join(f"M{n}: [{n}0, 0, 16, 0, 40, 12, 0, 0, 1]\nD{n}: [0, 0, 0, 0, 0]\n" for n in (1, 2))
    contents = {
        f"{name}.yml": f"{cameras}R: {np.eye(3).tolist()}\nT: [{x}, 0, 0]" for name, x in (("m", -0.06), ("mm", -60))
    }
    write_files(tmp_path, contents | {"images/0.png": IMAGE, "images_right/0.png": IMAGE})
    source = open_source(tmp_path, replace(STEREO, camera_file=tmp_path / "m.yml"))
    left, right, _, right_from_left = source.load_stereo_calibration()
    assert (left.focal, right.focal, right_from_left[0, 3]) == (10, 20, -0.06)
    with pytest.raises(InputError, match="baseline is 60, so its unit is probably not meters"):
        open_source(tmp_path, replace(STEREO, camera_file=tmp_path / "mm.yml"))
