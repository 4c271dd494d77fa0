"""Directories of images: plain, or in the layout of the TUM, EuRoC or KITTI datasets."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from superpoint_ros.datatypes import Matrix
from superpoint_ros.errors import ImageError, InputError
from superpoint_ros.geometry.calibration import Calibration
from superpoint_ros.geometry.calibration_files import read_calibration, read_calibrations
from superpoint_ros.geometry.camera import check_depth_registration
from superpoint_ros.geometry.pose import invert_pose, load_pose, make_pose
from superpoint_ros.geometry.trajectory import Trajectory
from superpoint_ros.io.sources.bag_topics import iter_right_camera_names
from superpoint_ros.io.sources.directory_source import DirectorySource, make_uniform_stamps, pair_by_name
from superpoint_ros.io.sources.files import (
    iter_files,
    list_images,
    read_image,
    report_ignored_files,
    select_frame_files,
)
from superpoint_ros.io.sources.listings import ImageSequence, read_listing, read_times
from superpoint_ros.io.sources.source import SourceOptions
from superpoint_ros.io.trajectory_files import EUROC_HEADER, read_trajectory

TUM_DEPTH_SCALE = 5000.0  # counts per meter
TUM_LISTINGS = ("images.txt", "rgb.txt", "left_images.txt")
RIGHT_LISTING, RIGHT_DIRECTORY = "right_images.txt", "images_right"
DEPTH_LISTING, DEPTH_DIRECTORY = "depth.txt", "depth"
LEFT_CALIBRATION, RIGHT_CALIBRATION, STEREO_POSE = "camera.yaml", "camera_right.yaml", "T_right_left.txt"
GROUND_TRUTH = "groundtruth.txt"


def open_directory(root: Path, options: SourceOptions) -> DirectorySource:
    """Open the directory `root` according to its layout."""
    if cameras := _find_euroc_cameras(root):
        return EurocSource(root, options, cameras)
    if cameras := _find_kitti_cameras(root):
        return KittiSource(root, options, cameras)
    return TumSource(root, options)


def is_dataset(directory: Path) -> bool:
    """Return whether `directory` has the EuRoC, KITTI or TUM layout."""
    return bool(_find_euroc_cameras(directory) or _find_kitti_cameras(directory) or _find_file(directory, TUM_LISTINGS))


def _find_euroc_cameras(root: Path) -> dict[str, Path]:
    listings = (file for pattern in ("data.csv", "cam*/data.csv", "mav0/cam*/data.csv") for file in root.glob(pattern))
    return {file.parent.absolute().name: file.parent for file in sorted(listings) if (file.parent / "data").is_dir()}


def _find_kitti_cameras(root: Path) -> dict[str, Path]:
    directories = sorted(path for path in root.glob("image_*") if re.fullmatch(r"image_0?\d", path.name))
    return {path.name: path for path in directories if path.is_dir()}


def _find_file(directory: Path, names: Iterable[str]) -> Path | None:
    return next((directory / name for name in names if (directory / name).is_file()), None)


def _find_camchain(*directories: Path) -> Path | None:
    """Prefer Kalibr's camchain-imucam, which also has the pose of the IMU."""
    files = [file for directory in directories for file in sorted(directory.glob("*cam*chain*.yaml"))]
    return min(files, key=lambda file: "imu" not in file.name, default=None)


def _select_cameras(cameras: dict[str, Path], options: SourceOptions) -> tuple[str, str]:
    """Return the names of the left camera, by default the first, and of the right one, or ""."""
    left_name, right_name = options.topic.strip("/") or next(iter(cameras)), options.right_topic.strip("/")
    for name in filter(None, (left_name, right_name)):
        if name not in cameras:
            raise InputError(f"there is no camera {name!r}: there are {', '.join(cameras)}")
    return left_name, right_name or next((name for name in iter_right_camera_names(left_name) if name in cameras), "")


class TumSource(DirectorySource):
    """A directory with a listing, as in the TUM RGB-D dataset, or with only images. All other files are optional."""

    def __init__(self, root: Path, options: SourceOptions) -> None:
        all_files = list(iter_files(root))
        if listing := _find_file(root, TUM_LISTINGS):
            sequence = read_listing(listing, root)
        else:
            files = self._select_unlisted_frames(root, all_files)
            sequence = ImageSequence(files, make_uniform_stamps(len(files), options.fps))
        super().__init__(root, options, sequence)
        self.right_topic = self._find_partner(options.right_topic, RIGHT_LISTING, RIGHT_DIRECTORY)
        self.depth_topic = self._find_partner(options.depth_topic, DEPTH_LISTING, DEPTH_DIRECTORY)
        if not self.depth_scale and (root / DEPTH_LISTING).is_file():
            self.depth_scale = TUM_DEPTH_SCALE
        if listing:
            self._report_ignored_images(all_files, f"not listed in {listing.name}")
        else:
            report_ignored_files(root, set(all_files).difference(self.list_files()), "not frames")

    def load_ground_truth(self) -> Trajectory | None:
        file = self.path / GROUND_TRUTH
        return read_trajectory(file, self.stamps) if file.is_file() else None

    @staticmethod
    def _select_unlisted_frames(root: Path, files: list[Path]) -> list[Path]:
        """Take the images at any depth, except those of other sensors. A project's images/ stands for the project."""
        depth = len(root.parts)
        frames = [
            file
            for file in select_frame_files(files)
            if not any(name == RIGHT_DIRECTORY or DEPTH_DIRECTORY in name.lower() for name in file.parts[depth:-1])
        ]
        if any(file.parent == root for file in frames):
            return frames
        return [file for file in frames if file.parts[depth] == "images"] or frames

    def _find_partner(self, requested_name: str, *default_names: str) -> str:
        if requested_name and not (self.path / requested_name).exists():
            raise InputError(f"{self.path} has no listing or directory {requested_name}")
        return requested_name or next((name for name in default_names if (self.path / name).exists()), "")

    def _read_partner_sequence(self, name: str) -> ImageSequence:
        path = self.path / name
        return pair_by_name(self._sequence, list_images(path)) if path.is_dir() else read_listing(path, self.path)

    def _list_metadata_files(self) -> list[Path]:
        names = (
            *TUM_LISTINGS,
            RIGHT_LISTING,
            DEPTH_LISTING,
            LEFT_CALIBRATION,
            RIGHT_CALIBRATION,
            STEREO_POSE,
            GROUND_TRUTH,
        )
        return [*(self.path / name for name in names), *filter(None, [_find_camchain(self.path)])]

    def _read_calibration(self, name: str) -> Calibration | None:
        is_right = bool(name) and name == self.right_topic
        if is_right and (file := _find_file(self.path, [RIGHT_CALIBRATION])):
            return read_calibration(file, name)
        if file := _find_file(self.path, [LEFT_CALIBRATION]) or _find_camchain(self.path):
            return self._select_right_calibration(file) if is_right else read_calibration(file)
        return None

    def _describe_calibration_location(self, name: str) -> str:
        return f" in {RIGHT_CALIBRATION if name and name == self.right_topic else LEFT_CALIBRATION}"

    def _describe_expected_right_camera(self) -> str:
        return f" in {RIGHT_DIRECTORY}/ or {RIGHT_LISTING}"

    def _find_right_from_left(self) -> Matrix | None:
        file = _find_file(self.path, [STEREO_POSE])
        return load_pose(str(file)) if file else None

    def _check_depth(self) -> None:
        if not self.depth_topic:
            raise InputError(f"{self.path} has no depth images in {DEPTH_LISTING} or {DEPTH_DIRECTORY}/")
        if not self.depth_scale:
            raise InputError(f"the unit of {self.path / self.depth_topic} is unknown: pass --depth-scale")
        depth_files = self._read_partner_sequence(self.depth_topic).files
        if not depth_files:
            raise InputError(f"{self.path / self.depth_topic} has no image with the name of a frame")
        try:
            depth_height, depth_width = read_image(depth_files[0]).shape
            image_size = self._read_image_size() or (depth_width, depth_height)
        except (ImageError, InputError):  # reported as a bad frame
            return
        check_depth_registration(None, None, "", "", image_size, (depth_width, depth_height))


class EurocSource(DirectorySource):
    """The EuRoC MAV layout, and TUM-VI's export to it."""

    def __init__(self, root: Path, options: SourceOptions, cameras: dict[str, Path]) -> None:
        self._cameras = cameras
        left_name, right_name = _select_cameras(cameras, options)
        super().__init__(root, options, self._read_partner_sequence(left_name))
        self._camera_name, self.right_topic = left_name, right_name
        self._sensor_directory = cameras[left_name].resolve().parent  # mav0
        self._report_ignored_images(iter_files(root), f"not listed in {left_name}/data.csv")

    def load_ground_truth(self) -> Trajectory | None:
        file = self._find_ground_truth()
        calibration = self._find_left_calibration() if file else None
        if calibration and calibration.camera_from_imu is None:
            calibration = self._read_calibration(self._camera_name)
        if file is None or calibration is None:
            return None
        if calibration.camera_from_imu is None:
            raise InputError(f"{file} has the poses of the IMU, and the calibration has no T_BS or T_cam_imu")
        trajectory = read_trajectory(file, self.stamps, EUROC_HEADER)
        return trajectory.apply_extrinsics(invert_pose(calibration.camera_from_imu))

    def _find_ground_truth(self) -> Path | None:
        return _find_file(self._sensor_directory, ["state_groundtruth_estimate0/data.csv", "mocap0/data.csv"])

    def _find_calibration_file(self, name: str) -> Path | None:
        sequence_directory = self._sensor_directory.parent
        directories = (
            self.path,
            sequence_directory / "dso",
            *[sequence_directory] * (self._sensor_directory.name == "mav0"),
        )
        return _find_file(self._cameras[name], ["sensor.yaml"]) or _find_camchain(*directories)

    def _read_partner_sequence(self, name: str) -> ImageSequence:
        return read_listing(self._cameras[name] / "data.csv", self._cameras[name] / "data", default_unit="ns")

    def _list_metadata_files(self) -> list[Path]:
        listings = (directory / "data.csv" for directory in self._cameras.values())
        return [*listings, *filter(None, [self._find_ground_truth(), *map(self._find_calibration_file, self._cameras)])]

    def _read_calibration(self, name: str) -> Calibration | None:
        file = self._find_calibration_file(name)
        if file and file.name != "sensor.yaml" and name == self.right_topic:
            return self._select_right_calibration(file)
        return read_calibration(file, name) if file else None

    def _describe_calibration_location(self, name: str) -> str:
        return f" in {name}/sensor.yaml or a camchain.yaml"


class KittiSource(DirectorySource):
    """The layout of KITTI odometry, or of a drive of KITTI raw."""

    def __init__(self, root: Path, options: SourceOptions, cameras: dict[str, Path]) -> None:
        left_name, right_name = _select_cameras(cameras, options)
        self._is_raw = (cameras[left_name] / "data").is_dir()
        self._times_file = cameras[left_name] / "timestamps.txt" if self._is_raw else root / "times.txt"
        files = select_frame_files(iter_files(self._get_image_directory(root, left_name)))
        stamps = read_times(self._times_file) if self._times_file.is_file() else []
        super().__init__(root, options, ImageSequence(files, stamps or make_uniform_stamps(len(files), options.fps)))
        self._camera_name, self.right_topic = left_name, right_name
        self._report_ignored_images(iter_files(root), f"not frames of {left_name}; --topic selects the camera")

    def load_ground_truth(self) -> Trajectory | None:
        file = self._find_ground_truth()
        calibration = self._read_calibration(self._camera_name) if file else None
        if file is None or calibration is None:
            return None
        position = -np.linalg.solve(calibration.projection[:, :3], calibration.projection[:, 3])
        return read_trajectory(file, self.stamps).apply_extrinsics(make_pose(np.eye(3), position))  # from camera 0

    def _get_image_directory(self, root: Path, name: str) -> Path:
        return root / name / "data" if self._is_raw else root / name

    def _find_ground_truth(self) -> Path | None:
        sequence_directory = self.path.resolve()
        return _find_file(sequence_directory, ["poses.txt", f"../../poses/{sequence_directory.name}.txt", GROUND_TRUTH])

    def _find_calibration_file(self) -> Path | None:
        return _find_file(self.path.resolve(), ["calib.txt", "calib_cam_to_cam.txt", "../calib_cam_to_cam.txt"])

    def _read_partner_sequence(self, name: str) -> ImageSequence:
        return pair_by_name(self._sequence, select_frame_files(iter_files(self._get_image_directory(self.path, name))))

    def _list_metadata_files(self) -> list[Path]:
        return [self._times_file, *filter(None, [self._find_ground_truth(), self._find_calibration_file()])]

    def _read_calibration(self, name: str) -> Calibration | None:
        file = self._find_calibration_file()
        calibrations = read_calibrations(file) if file else []
        return next((c for c in calibrations if not c.names or c.names[0][-1] == name[-1]), None)

    def _describe_calibration_location(self, name: str) -> str:
        return f" of {name} in {'../calib_cam_to_cam.txt' if self._is_raw else 'calib.txt'}"
