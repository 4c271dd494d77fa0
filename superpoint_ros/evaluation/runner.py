"""Runs every method on every input."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from superpoint_ros.datatypes import Matrix
from superpoint_ros.errors import InputError, SuperPointError
from superpoint_ros.evaluation.homography import evaluate_scenes, find_homography_files, find_scenes
from superpoint_ros.evaluation.methods import DescriptorMethod, Method
from superpoint_ros.evaluation.metrics import Result, compute_mean
from superpoint_ros.evaluation.pose import RelativePoseEvaluator, ScaledOdometryEvaluator
from superpoint_ros.evaluation.tracking import TrackingEvaluator
from superpoint_ros.evaluation.trajectory_error import score_trajectory
from superpoint_ros.geometry.trajectory import Trajectory
from superpoint_ros.io.sources import Source, is_dataset
from superpoint_ros.io.sources.loading import LoadStatistics, load_frames
from superpoint_ros.io.writers.base import FrameResult
from superpoint_ros.messages import cdr
from superpoint_ros.offline.stages import OdometryStage, RigCalibration


@dataclass(frozen=True)
class Recording:
    """A sequence, with the poses of its first camera if they are known."""

    source: Source
    calibration: RigCalibration
    ground_truth: Trajectory | None

    def __post_init__(self) -> None:
        if self.ground_truth:
            self.calibration.require_camera(f"the ground truth of {self.source.path}")


@dataclass
class DatasetEvaluation:
    """One input, a recording or a list of HPatches-style scenes, and each method's result on it."""

    name: str
    data: Recording | list[Path]
    results: dict[str, Result] = field(default_factory=dict)
    incomplete_reason: str = ""
    reached_end: bool = True

    def count_steps(self, method: Method) -> int:
        """Return how many frames or image pairs `method` will process."""
        if isinstance(self.data, Recording):
            return self.data.source.frame_count
        return sum(len(find_homography_files(scene)) for scene in self.data) * isinstance(method, DescriptorMethod)


def find_inputs(path: Path) -> list[Path]:
    """Return the inputs one or two levels below `path`, if it only holds inputs, or else `path` itself."""

    def is_input(directory: Path) -> bool:
        return bool(find_scenes(directory)) or is_dataset(directory) or (directory / "metadata.yaml").exists()

    if not path.is_dir() or is_input(path):
        return [path]
    inputs, skipped_names = [], []
    for child in sorted(path.glob("[!.]*")):
        found = [child] if child.is_dir() and is_input(child) else sorted(filter(is_dataset, child.glob("*/")))
        inputs += found
        if not found:
            skipped_names.append(child.name)
    if inputs and skipped_names:
        logging.getLogger(__name__).warning("not evaluated in %s: %s", path, ", ".join(skipped_names))
    return inputs or [path]


def evaluate_datasets(
    datasets: Sequence[DatasetEvaluation], methods: Sequence[Method], on_step: Callable[[], None]
) -> None:
    """Fill in the `results` of each dataset. KLT applies only to recordings."""
    for dataset in datasets:
        for method in methods:
            method.durations.clear()
            if isinstance(dataset.data, Recording):
                result = _evaluate_recording(dataset, dataset.data, method, on_step)
            elif isinstance(method, DescriptorMethod):
                result = evaluate_scenes(method, dataset.data, on_step)
            else:
                continue
            result.metrics |= {name: 1000 * median(seconds) for name, seconds in method.durations.items()}
            dataset.results[method.name] = result
        if not dataset.results:
            raise InputError(f"{dataset.name} holds image pairs, and klt tracks only recordings")


def _evaluate_recording(
    dataset: DatasetEvaluation, recording: Recording, method: Method, on_step: Callable[[], None]
) -> Result:
    statistics, evaluator = LoadStatistics(), _RecordingEvaluator(recording, method)
    track_frame = method.create_tracker(recording.calibration)
    for loaded in load_frames(recording.source.iter_frames(), statistics):
        on_step()
        if recording.calibration.stereo and loaded.frame.is_unpaired:
            continue
        try:
            result = track_frame(loaded)
        except SuperPointError as error:
            raise InputError(f"{method.name} on {dataset.name}, frame {loaded.frame.name}: {error}") from error
        evaluator.add_frame(statistics.frame_count + statistics.skipped_count, result)
        statistics.frame_count += 1
    dataset.incomplete_reason, dataset.reached_end = statistics.incomplete_reason, not statistics.stop_reasons
    if statistics.frame_count < 2:
        raise InputError(
            f"{dataset.name} gave {statistics.frame_count} frames, and tracking needs two. {dataset.incomplete_reason}"
        )
    return evaluator.make_result()


class _RecordingEvaluator:
    """Passes each frame to the evaluators that the recording's calibration, sensors and ground truth allow."""

    def __init__(self, recording: Recording, method: Method) -> None:
        source, camera = recording.source, recording.calibration.camera
        self._ground_truth = recording.ground_truth
        self._tracking = TrackingEvaluator(source.frame_count)
        self._relative_pose: RelativePoseEvaluator | None = None
        self._scaled_odometry: ScaledOdometryEvaluator | None = None
        self._odometry: OdometryStage | None = None
        if camera and self._ground_truth and isinstance(method, DescriptorMethod):
            self._relative_pose = RelativePoseEvaluator(camera, source.frame_count)
        if source.sensors != "mono":
            self._odometry = OdometryStage(recording.calibration, method.odometry_settings)
        elif camera and self._ground_truth:
            self._scaled_odometry = ScaledOdometryEvaluator(camera)
        self._poses: list[tuple[int, Matrix]] = []
        self._point_counts: list[int] = []
        self._frame_count = self._covered_count = 0

    def add_frame(self, index: int, result: FrameResult) -> None:
        assert result.tracks is not None
        stamp = cdr.get_stamp(result.frame.header)
        if self._frame_count:
            self._tracking.add_frame(index, result.loaded, result.tracks)
        if self._odometry:
            self._point_counts.append(len(result.points or ()))
            if (pose := self._odometry(result).pose) is not None:
                self._poses.append((stamp, pose))
        if self._ground_truth and (true_pose := self._ground_truth.interpolate_pose(stamp)) is not None:
            self._covered_count += 1
            if self._relative_pose:
                self._relative_pose.add_frame(index, result.features, true_pose)
            if self._scaled_odometry:
                self._scaled_odometry.add_frame(self._frame_count, stamp, result.tracks, true_pose)
        self._frame_count += 1

    def make_result(self) -> Result:
        if self._ground_truth and not self._covered_count:
            raise InputError("the ground truth covers none of the frames' stamps: check its clock and its units")
        result = Result()
        if self._odometry:
            score_trajectory(result, Trajectory.from_entries(self._poses), self._ground_truth)
            result.metrics["lost_frames"] = self._frame_count - len(self._poses)
            result.metrics["points"] = compute_mean(self._point_counts)
        for evaluator in (self._relative_pose, self._scaled_odometry, self._tracking):
            if evaluator:
                evaluator.update_result(result)
        return result
