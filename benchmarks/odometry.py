"""Accuracy, speed, covariance consistency, recovery and memory of the odometry, on one stereo or RGB-D data set."""

import time
import tracemalloc
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from common import make_argument_parser
from scipy.spatial.transform import Rotation

from superpoint_ros import Extractor, Features, Odometry
from superpoint_ros.datatypes import NANOSECONDS, Matrix
from superpoint_ros.evaluation.metrics import compute_rms_distance
from superpoint_ros.evaluation.trajectory_error import align_positions
from superpoint_ros.geometry.camera import Camera, StereoCalibration
from superpoint_ros.images import DepthImage, GrayImage, to_8bit
from superpoint_ros.io.sources import SourceOptions, open_source
from superpoint_ros.io.sources.loading import load_frame
from superpoint_ros.matching.frame_matcher import FrameMatcher, compile_kernels
from superpoint_ros.messages import cdr
from superpoint_ros.odometry import OdometryEstimate
from superpoint_ros.odometry.estimate import compute_motion
from superpoint_ros.odometry.estimator import compile_odometry_kernels
from superpoint_ros.scenes import generate_rgbd_sequence

GENERATED_FRAMES = 120
CHI_SQUARED_95 = 7.815  # for three degrees of freedom
COVERED_SECONDS = 1.0
COVERED_STARTS = (0.15, 0.3, 0.45, 0.6)  # fractions of the sequence
MEMORY_PASSES = 10

Estimates = list[OdometryEstimate | None]


@dataclass(frozen=True)
class Frame:
    stamp: int
    image: GrayImage
    features: Features
    right: Features | None
    depth: DepthImage | None
    true_pose: Matrix | None


@dataclass(frozen=True)
class Dataset:
    camera: Camera
    stereo: StereoCalibration | None
    frames: list[Frame]


def load_dataset(path: Path | None, extractor: Extractor) -> Dataset:
    frames = []
    if path is None:
        sequence = generate_rgbd_sequence(GENERATED_FRAMES)
        for index, (stamp, pose) in enumerate(zip(sequence.stamps, sequence.poses, strict=True)):
            image, depth = sequence.render(index)
            frames.append(Frame(round(stamp * NANOSECONDS), image, extractor(image), None, depth, pose))
        return Dataset(sequence.camera, None, frames)
    with closing(open_source(path, SourceOptions(sensors="auto"))) as source:
        camera, ground_truth = source.load_camera(), source.load_ground_truth()
        if camera is None or ground_truth is None:
            raise SystemExit(f"{path} needs a calibration and ground truth")
        for loaded in map(load_frame, source.iter_frames()):
            stamp, features = cdr.get_stamp(loaded.frame.header), extractor(loaded.image)
            right = None if loaded.right_image is None else extractor(loaded.right_image)
            true_pose = ground_truth.interpolate_pose(stamp)
            frames.append(Frame(stamp, to_8bit(loaded.image), features, right, loaded.depth, true_pose))
        return Dataset(camera, source.load_stereo_calibration() if source.sensors == "stereo" else None, frames)


class Pipeline:
    """The matcher and the odometry. `seconds` is the odometry's total CPU time."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._matcher, self._odometry = dataset, FrameMatcher(), Odometry(dataset.camera)
        self.seconds = 0.0

    def __call__(self, frame: Frame) -> OdometryEstimate | None:
        camera, stereo = self._dataset.camera, self._dataset.stereo
        matches = self._matcher(
            frame.features, frame.stamp, camera, right=frame.right, stereo=stereo, depth=frame.depth
        )
        start_time = time.thread_time()
        estimate = self._odometry(frame.features, matches.tracks, matches.points, frame.stamp / NANOSECONDS)
        self.seconds += time.thread_time() - start_time
        return estimate


def select_scored(frames: list[Frame], estimates: Estimates) -> list[tuple[Matrix, OdometryEstimate]]:
    return [(f.true_pose, e) for f, e in zip(frames, estimates, strict=True) if e and f.true_pose is not None]


def describe_accuracy(frames: list[Frame], estimates: Estimates) -> str:
    true_positions, positions = np.array(
        [(t[:3, 3], e.pose[:3, 3]) for t, e in select_scored(frames, estimates)]
    ).swapaxes(0, 1)
    error = compute_rms_distance(align_positions(positions, true_positions), true_positions)
    return f"{error:.4f} m RMS after alignment, {sum(map(bool, estimates))} poses for {len(frames)} frames"


def measure_accuracy_and_speed(dataset: Dataset, keypoint_count: int) -> Estimates:
    pipeline, orb, orb_seconds, estimates = Pipeline(dataset), cv2.ORB.create(keypoint_count), 0.0, []
    for frame in dataset.frames:
        start_time = time.thread_time()
        orb.detectAndCompute(frame.image, None)
        orb_seconds += time.thread_time() - start_time
        estimates.append(pipeline(frame))
    print(f"accuracy: {describe_accuracy(dataset.frames, estimates)}")
    print(
        f"speed: {1000 * pipeline.seconds / len(estimates):.2f} ms a frame, {pipeline.seconds / orb_seconds:.2f} × ORB"
    )
    return estimates


def measure_consistency(frames: list[Frame], estimates: Estimates) -> None:
    """Compare the errors, without any alignment, with the reported covariances. A ratio of 1 is exact."""
    scored = select_scored(frames, estimates)
    true_from_world = scored[0][0] @ np.linalg.inv(scored[0][1].pose)
    pose_samples, twist_samples = [], []
    for true_pose, estimate in scored[1:]:
        expected = np.linalg.solve(true_from_world, true_pose)
        rotation = Rotation.from_matrix(estimate.pose[:3, :3] @ expected[:3, :3].T).as_rotvec()
        pose_samples.append((np.r_[estimate.pose[:3, 3] - expected[:3, 3], rotation], estimate.covariance))
    for previous, frame, estimate in zip(frames, frames[1:], estimates[1:], strict=False):
        if estimate and estimate.velocity is not None and not (previous.true_pose is None or frame.true_pose is None):
            expected = (
                compute_motion(previous.true_pose, frame.true_pose) * NANOSECONDS / (frame.stamp - previous.stamp)
            )
            twist_samples.append((estimate.velocity - expected, estimate.velocity_covariance))
    for names, samples in ((("position", "rotation"), pose_samples), (("velocity", "angular velocity"), twist_samples)):
        for name, part in zip(names, (np.s_[:3], np.s_[3:]), strict=True):
            distances = np.array(
                [e[part] @ np.linalg.solve(covariance[part, part], e[part]) for e, covariance in samples]
            )
            print(
                f"{name}: error over reported deviation {np.sqrt(distances.mean() / 3):.2f}, "
                f"{np.mean(distances < CHI_SQUARED_95):.0%} inside the 95% ellipsoid"
            )


def measure_recovery(dataset: Dataset, extractor: Extractor) -> None:
    """Replace one second by dark sensor noise, while the camera keeps moving."""
    rng, shape = np.random.default_rng(0), dataset.frames[0].image.shape

    def cover_lens(frame: Frame) -> Frame:
        left, right = (extractor(rng.integers(0, 6, shape, np.uint8)) for _ in range(2))
        depth = None if frame.depth is None else np.full_like(frame.depth, np.nan)
        return replace(frame, features=left, right=None if frame.right is None else right, depth=depth)

    for fraction in COVERED_STARTS:
        start = dataset.frames[round(fraction * len(dataset.frames))].stamp
        is_covered = [0 <= frame.stamp - start < COVERED_SECONDS * NANOSECONDS - 10**6 for frame in dataset.frames]
        frames = [cover_lens(f) if covered else f for f, covered in zip(dataset.frames, is_covered, strict=True)]
        estimates = list(map(Pipeline(dataset), frames))
        print(f"{sum(is_covered)} frames covered at {fraction:.0%}: {describe_accuracy(frames, estimates)}")


def measure_memory(dataset: Dataset) -> None:
    """Play the frames forward and backward in turn, with advancing stamps."""
    pipeline, frames, sizes = Pipeline(dataset), dataset.frames, []
    period = frames[1].stamp - frames[0].stamp
    tracemalloc.start()
    for pass_index in range(MEMORY_PASSES):
        for index, frame in enumerate(frames[:: -1 if pass_index % 2 else 1], start=pass_index * len(frames)):
            pipeline(replace(frame, stamp=index * period))
        sizes.append(tracemalloc.get_traced_memory()[0] / 2**20)
    tracemalloc.stop()
    print("MiB held by the matcher and the odometry after each pass:", *(f"{size:.1f}" for size in sizes))


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--model", default="default")
    arguments = parser.parse_args()
    extractor = Extractor(model=arguments.model)
    dataset = load_dataset(arguments.input, extractor)
    compile_kernels()
    compile_odometry_kernels()
    measure_consistency(dataset.frames, measure_accuracy_and_speed(dataset, extractor.settings.max_keypoints))
    measure_recovery(dataset, extractor)
    measure_memory(dataset)


if __name__ == "__main__":
    main()
