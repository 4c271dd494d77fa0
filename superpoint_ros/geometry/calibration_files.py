"""Reads calibration files: ROS, OpenCV, Kalibr, EuRoC, ORB-SLAM, VINS and KITTI. The content identifies the format."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from superpoint_ros.datatypes import Matrix
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.calibration import FISHEYE_MODEL, PINHOLE_MODEL, Calibration, normalize_lens_model
from superpoint_ros.geometry.pose import invert_pose, make_pose, validate_pose
from superpoint_ros.text_files import NUMBER, YamlValue, read_text, read_yaml

Fields = Mapping[str, YamlValue]  # keys are in lowercase, without separators

MATRIX_KEYS = ("cameramatrix", "k", "m", "mtx", "intrinsicmatrix")
DISTORTION_KEYS = ("distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "distortion", "dist", "d")
FISHEYE_FLAG_KEYS = ("fisheyemodel", "fisheye", "isfisheye", "usefisheye", "calibrateusefisheyemodel")
STEREO_KEY_SUFFIXES = (("1", "2"), ("left", "right"), ("l", "r"))
LEFT_CAMERA_NAME = re.compile(r"left|(infra|infrared_|fisheye_?)1|\b(cam|image_0?)0\b")
RIGHT_CAMERA_NAME = re.compile(r"right|(infra|infrared_|fisheye_?)2|\b(cam|image_0?)1\b")


def read_calibration(path: Path, name: str = "") -> Calibration:
    """Return the calibration in `path` of the camera `name`, a topic or a key such as "cam1"; by default the first."""
    return select_calibration(read_calibrations(path), name)


def read_calibrations(path: Path) -> list[Calibration]:
    """Return the calibration of each camera in `path`, in the file's order."""
    text = read_text(path)
    try:
        if re.search(r"(?m)^\s*(P\d|P_rect_\d\d):(\s+[-+.\deE]+){12}", text):
            return _parse_kitti(text)
        if re.search(r"(?m)^\s*camera matrix\s*$", text):
            return _parse_ros_ini(text)
        is_xml = text.lstrip().startswith("<")
        return _parse_fields(_to_fields(_convert_xml(ElementTree.fromstring(text)) if is_xml else read_yaml(path)))
    except (InputError, ElementTree.ParseError) as error:
        raise InputError(f"{path} is not a supported camera calibration: {error}") from error


def select_calibration(calibrations: Sequence[Calibration], name: str) -> Calibration:
    """Return the calibration whose topic, namespace or key occurs in `name`, or else the left or right camera's."""
    if len(calibrations) == 1 or not name:
        return calibrations[0]
    named = [calibration for calibration in calibrations if calibration.names]
    topics, keys = ([calibration.names[index].strip("/") for calibration in named] for index in (-1, 0))
    for labels in (topics, [topic.rpartition("/")[0] for topic in topics], keys):
        matches = [c for c, label in zip(named, labels, strict=True) if label and f"/{label}/" in f"/{name}/"]
        if len(matches) == 1:
            return matches[0]
    if RIGHT_CAMERA_NAME.search(name.lower()):
        return calibrations[1]
    if LEFT_CAMERA_NAME.search(name.lower()) or not named:
        return calibrations[0]
    raise InputError(f"the calibration file has no camera for {name}: it has {', '.join(topics)}")


def _parse_fields(fields: Fields) -> list[Calibration]:
    if camera_keys := sorted((key for key in fields if re.fullmatch(r"cam\d+", key)), key=lambda key: int(key[3:])):
        return _parse_camchain(fields, camera_keys)
    if "intrinsics" in fields:
        return [_parse_kalibr_camera(fields)]
    if "projectionparameters" in fields:
        return [_parse_vins(fields)]
    if "leftk" in fields and "rightk" in fields:  # ORB-SLAM2, whose Camera.fx then describes the rectified images
        sides = [{k.removeprefix(s): v for k, v in fields.items() if k.startswith(s)} for s in ("left", "right")]
        return [_parse_camera_info(side) for side in sides]
    if "camerafx" in fields or "camera1fx" in fields:
        return _parse_orb_slam(fields)
    if _find_value(fields, MATRIX_KEYS) is not None:
        return [_parse_camera_info(fields)]
    for suffixes in STEREO_KEY_SUFFIXES:
        if all(_find_value(fields, MATRIX_KEYS, suffix) is not None for suffix in suffixes):
            return _parse_opencv_stereo(fields, suffixes)
    raise InputError("it has no camera_matrix, K, intrinsics, cam0 or Camera.fx")


def _parse_camera_info(fields: Fields, suffix: str = "") -> Calibration:
    """Parse ROS's calibration file, an echoed CameraInfo, or one camera of an OpenCV FileStorage."""
    distortion = _find_value(fields, DISTORTION_KEYS, suffix)
    if distortion is None:
        raise InputError("it has no distortion_coefficients; write zeros for a lens without distortion")
    calibration = Calibration(
        _to_array(_find_value(fields, MATRIX_KEYS, suffix), "camera_matrix", 3, 3),
        _to_array(distortion, "distortion_coefficients"),
        _read_lens_model(fields),
        _read_size(fields),
    )
    if (rectification := _find_value(fields, ("rectificationmatrix", "r"), suffix)) is not None:
        calibration = replace(calibration, rectification=_to_array(rectification, "rectification_matrix", 3, 3))
    if (projection := _find_value(fields, ("projectionmatrix", "p"), suffix)) is not None:
        calibration = replace(calibration, projection=_to_array(projection, "projection_matrix", 3, 4))
    return calibration


def _parse_opencv_stereo(fields: Fields, suffixes: tuple[str, str]) -> list[Calibration]:
    """Parse the results of stereoCalibrate: M1, D1, M2, D2, and optionally R, T, R1, P1, R2 and P2."""
    left, right = (_parse_camera_info(fields, suffix) for suffix in suffixes)
    if "r" not in fields or "t" not in fields:
        return [left, right]
    right_from_left = make_pose(_to_array(fields["r"], "R", 3, 3), _to_array(fields["t"], "T", 3))
    return [replace(left, camera_from_rig=np.eye(4)), replace(right, camera_from_rig=right_from_left)]


def _parse_camchain(fields: Fields, camera_keys: list[str]) -> list[Calibration]:
    """Parse a Kalibr camchain, in which T_cn_cnm1 maps the previous camera's frame to each camera's."""
    cameras = [_to_fields(fields[key]) for key in camera_keys]
    calibrations = [
        replace(_parse_kalibr_camera(camera), names=(key, str(camera.get("rostopic") or key)))
        for key, camera in zip(camera_keys, cameras, strict=True)
    ]
    if all("tcncnm1" in camera for camera in cameras[1:]):
        pose: Matrix = np.eye(4)
        for index, camera in enumerate(cameras):
            pose = _to_pose(camera["tcncnm1"], "T_cn_cnm1") @ pose if index else pose
            calibrations[index] = replace(calibrations[index], camera_from_rig=pose)
    return calibrations


def _parse_kalibr_camera(fields: Fields) -> Calibration:
    """Parse one camera of a Kalibr camchain, or EuRoC's sensor.yaml."""
    model = _read_lens_model(fields)
    distortion = _find_value(fields, DISTORTION_KEYS)
    if distortion is None and model.lower() != "none":
        raise InputError("it has no distortion_coeffs; write zeros for a lens without distortion")
    camera_from_imu = None
    if "tcamimu" in fields:
        camera_from_imu = _to_pose(fields["tcamimu"], "T_cam_imu")
    elif (imu_from_camera := _find_value(fields, ("tbs", "timucam"))) is not None:
        camera_from_imu = invert_pose(_to_pose(imu_from_camera, "T_BS or T_imu_cam"))
    return Calibration(
        _make_matrix(*_to_array(fields.get("intrinsics"), "intrinsics", 4)),
        _to_array(distortion or [], "distortion_coeffs"),
        model,
        _read_size(fields),
        camera_from_rig=camera_from_imu,
        camera_from_imu=camera_from_imu,
    )


def _parse_orb_slam(fields: Fields) -> list[Calibration]:
    """Parse the settings file of ORB-SLAM2 or ORB-SLAM3."""

    def read_numbers(prefix: str, *names: str) -> list[float]:
        return [_to_array(fields.get(prefix + name, "0"), f"{prefix}.{name}", 1)[0] for name in names]

    camera_type = str(fields.get("cameratype") or PINHOLE_MODEL)
    model = PINHOLE_MODEL if camera_type.lower() == "rectified" else normalize_lens_model(camera_type)
    coefficient_names = ("k1", "k2", "k3", "k4") if model == FISHEYE_MODEL else ("k1", "k2", "p1", "p2", "k3")
    left, *others = (
        Calibration(
            _make_matrix(*read_numbers(prefix, "fx", "fy", "cx", "cy")),
            np.array(read_numbers(prefix, *coefficient_names)),
            model,
            _read_size(fields),
            camera_from_rig=np.eye(4),
        )
        for prefix in ("camera", "camera1", "camera2")
        if f"{prefix}fx" in fields
    )
    if others and (left_from_right := _find_value(fields, ("stereotc1c2", "tlr"))) is not None:
        return [left, replace(others[0], camera_from_rig=invert_pose(_to_pose(left_from_right, "Stereo.T_c1_c2")))]
    baseline = read_numbers("stereo", "b")[0] or read_numbers("camera", "bf")[0] / (left.matrix[0, 0] or 1)
    if baseline and not left.distortion.any():  # a rectified pair
        return [left, replace(left, camera_from_rig=make_pose(np.eye(3), [-baseline, 0, 0]))]
    return [left, *(replace(other, camera_from_rig=None) for other in others)]


def _parse_vins(fields: Fields) -> Calibration:
    """Parse a camera file of VINS-Mono or VINS-Fusion."""
    model = _read_lens_model(fields) or PINHOLE_MODEL
    parameters = {**_to_fields(fields["projectionparameters"])}
    if model == FISHEYE_MODEL:
        names = "mu", "mv", "u0", "v0", "k2", "k3", "k4", "k5"
    else:
        names = "fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2"
        parameters |= _to_fields(fields.get("distortionparameters"))
    values = np.concatenate([_to_array(parameters.get(name), name, 1) for name in names])
    return Calibration(_make_matrix(*values[:4]), values[4:], model, _read_size(fields))


def _parse_kitti(text: str) -> list[Calibration]:
    """Parse calib.txt of KITTI odometry, which has only rectified cameras, or calib_cam_to_cam.txt of KITTI raw."""
    entries = {key.strip(): values.split() for key, _, values in (line.partition(":") for line in text.splitlines())}

    def read_entry(key: str, *shape: int) -> Matrix:
        return _to_array(list(entries.get(key, [])), key, *shape)

    def read_size(key: str) -> tuple[int, int]:
        width, height = read_entry(key, 2)
        return int(width), int(height)

    calibrations = []
    for key in entries:
        if match := re.fullmatch(r"P(\d)", key):
            projection = read_entry(key, 3, 4)
            calibrations.append(Calibration(projection[:, :3], projection=projection, names=(f"image_{match[1]}",)))
        elif match := re.fullmatch(r"P_rect_(\d\d)", key):
            index = match[1]
            calibration = Calibration(
                read_entry(f"K_{index}", 3, 3),
                read_entry(f"D_{index}"),
                PINHOLE_MODEL,
                read_size(f"S_{index}"),
                read_entry(f"R_rect_{index}", 3, 3),
                read_entry(key, 3, 4),
                read_size(f"S_rect_{index}"),
                (f"image_{index}",),
                make_pose(read_entry(f"R_{index}", 3, 3), read_entry(f"T_{index}", 3)),
            )
            calibrations.append(calibration)
    return calibrations


def _parse_ros_ini(text: str) -> list[Calibration]:
    """Parse ost.txt, in which each name is on a line of its own, followed by its numbers."""
    calibrations = []
    for section in re.sub(r"#.*", "", text).split("[image]")[1:] or [text]:
        entries = re.findall(r"(?m)^\s*([a-z][a-z ]*?)\s*$([-+.\deE\s]+)$", section)
        calibrations.append(_parse_camera_info(_to_fields(dict(entries))))
    return calibrations


def _read_lens_model(fields: Fields) -> str:
    """Combine distortion_model with the flags that ROS's and OpenCV's calibration tools write for a fisheye."""
    model = str(fields.get("distortionmodel") or "")
    camera_model = str(_find_value(fields, ("cameramodel", "modeltype")) or "pinhole")
    flags = {str(fields[key]).lower() in ("1", "true", "yes", "on") for key in FISHEYE_FLAG_KEYS if key in fields}
    if camera_model.lower() != "pinhole":  # Kalibr calls the projection of a fisheye "pinhole" too
        flags.add(normalize_lens_model(camera_model) == FISHEYE_MODEL)
    if model.strip():
        flags.add(normalize_lens_model(model) == FISHEYE_MODEL)
    if len(flags) > 1:
        raise InputError(
            f"distortion_model {model!r}, camera_model {camera_model!r} and the fisheye flag disagree on whether "
            "the lens is a fisheye: remove the wrong one"
        )
    return model or (FISHEYE_MODEL if True in flags else PINHOLE_MODEL if flags else "")


def _read_size(fields: Fields) -> tuple[int, int] | None:
    size = _find_value(fields, ("resolution", "imagesize"))
    if size is None:
        size = [_find_value(fields, (f"image{side}", f"camera{side}", side)) or "0" for side in ("width", "height")]
    width, height = _to_array(size, "the image size", 2)
    return (int(width), int(height)) if width and height else None


def _make_matrix(fx: float, fy: float, cx: float, cy: float) -> Matrix:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


def _find_value(fields: Fields, keys: Sequence[str], suffix: str = "") -> YamlValue:
    return next((fields[key + suffix] for key in keys if key + suffix in fields), None)


def _to_fields(value: YamlValue) -> Fields:
    if not isinstance(value, dict):
        raise InputError("expected a mapping of names to values" if value else "it is empty")
    return {re.sub(r"[\W_]", "", str(key).lower()): item for key, item in value.items()}


def _convert_xml(element: ElementTree.Element) -> YamlValue:
    return {child.tag: _convert_xml(child) for child in element} if len(element) else (element.text or "").strip()


def _flatten(value: YamlValue) -> list[str]:
    if isinstance(value, dict):  # a matrix with rows, cols and data
        return _flatten(_to_fields(value).get("data", "{}"))
    if isinstance(value, list):
        return [number for item in value for number in _flatten(item)]
    return (value or "").split()


def _to_array(value: YamlValue, name: str, *shape: int) -> Matrix:
    """Convert nested lists, a matrix with `data`, or numbers separated by whitespace to an array of `shape`."""
    numbers = _flatten(value)
    for number in numbers:
        if not NUMBER.fullmatch(number) or not np.isfinite(float(number)):
            raise InputError(f"{name} holds {number[:40]!r}, which is not a finite number")
    if shape and len(numbers) != np.prod(shape):
        raise InputError(f"{name} has {len(numbers)} numbers, not {np.prod(shape)}")
    return np.array(numbers, float).reshape(shape or -1)


def _to_pose(value: YamlValue, name: str) -> Matrix:
    try:
        pose = validate_pose(_to_array(value, "it"))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    return make_pose(pose[:, :3], pose[:, 3])
