"""Runs every frame of a source through the front end, into one output."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from superpoint_ros.errors import InputError, OutputError, SettingError, SuperPointError
from superpoint_ros.io.atomic_output import AtomicOutput, Destination
from superpoint_ros.io.sources import PassthroughMessage, Source
from superpoint_ros.io.sources.loading import load_frames
from superpoint_ros.io.writers.bag import BagWriter, is_feature_bag
from superpoint_ros.io.writers.base import FeatureWriter, FrameResult
from superpoint_ros.io.writers.colmap import SIDE_FILE_SUFFIXES, ColmapWriter
from superpoint_ros.io.writers.trajectory import TrajectoryWriter
from superpoint_ros.offline.backend_stages import RgbdImageStage, VinsStage
from superpoint_ros.offline.frame_extractor import FrameExtractor, PipelineItem, choose_job_count
from superpoint_ros.offline.pair_matching import iter_matched_pairs
from superpoint_ros.offline.pipeline import StoppedError, iter_in_background
from superpoint_ros.offline.stages import MatchingStage, OdometryStage, RigCalibration, Stage
from superpoint_ros.offline.statistics import RunStatistics
from superpoint_ros.settings.extractor import ExtractorSettings
from superpoint_ros.settings.matcher import MatcherSettings
from superpoint_ros.settings.odometry import OdometrySettings

UNSUPPORTED_SUFFIXES = (".bag", ".mcap", ".db3", ".hdf5", ".npz", ".json", ".csv", ".txt")
MAX_BUFFERED_BYTES = 2**22  # that SQLite may hold before it writes them
MAX_ROW_BYTES = 128  # of a keypoint in all messages of a frame, without its descriptor


class OutputFormat(Enum):
    """What `extract` can write. The value is the suffix that selects it."""

    BAG = ""
    HLOC = ".h5"
    COLMAP = ".db"
    TRAJECTORY = ".tum"

    @classmethod
    def from_path(cls, path: Path) -> "OutputFormat":
        """Select by suffix. Any other name is a bag's directory, unless it suggests a format that we do not write."""
        suffix = path.suffix.lower()
        if suffix in UNSUPPORTED_SUFFIXES:
            raise OutputError(
                f"cannot write {path.suffix}: the output is a directory (a ROS 2 bag), or an .h5, .db or .tum file"
            )
        return next((member for member in cls if member.value == suffix), cls.BAG)

    def make_destination(self, path: Path, force: bool, inputs: Sequence[Path]) -> Destination:
        """Describe what an output of this format replaces at `path`."""
        suffixes = SIDE_FILE_SUFFIXES if self is OutputFormat.COLMAP else ()
        side_files = [path.with_name(path.name + suffix) for suffix in suffixes]
        return Destination(path, force, inputs, side_files, is_feature_bag if self is OutputFormat.BAG else None)


@dataclass(frozen=True)
class ExtractionOptions:
    """What `extract` computes. A `job_count` of 0 extracts one frame on each core."""

    output_format: OutputFormat
    extractor: ExtractorSettings = field(default_factory=ExtractorSettings)
    matcher: MatcherSettings = field(default_factory=MatcherSettings)
    odometry: OdometrySettings = field(default_factory=OdometrySettings)
    tracks: bool = False
    publish_vins: bool = False
    publish_rgbd_image: bool = False
    copy_topics: bool = False
    job_count: int = 0


def extract_features(
    source: Source,
    options: ExtractionOptions,
    destination: Destination,
    on_frame: Callable[[], None] = lambda: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> tuple[Path, RunStatistics]:
    """Process `source`, and return the path of the output and the statistics of the run.

    Reading, extraction, matching and writing overlap. `on_frame` is called after each written frame, and
    `should_stop` is polled. If the run ends early, the frames so far are saved, but never over an earlier output.

    Raises:
        InputError: There is nothing to write.
    """
    statistics = RunStatistics(expects_poses=options.output_format is OutputFormat.TRAJECTORY)
    calibration = RigCalibration.from_source(source) if _needs_matcher(source, options) else RigCalibration(None)
    results = _build_pipeline(source, calibration, options, statistics)
    with AtomicOutput(destination) as output:
        writer = _open_writer(output.path, options.output_format, source, calibration)
        with closing(writer), closing(iter_in_background(results, should_stop)) as items:
            try:
                _write_items(items, writer, output, statistics, on_frame)
            except StoppedError:
                statistics.stop_reasons.append("interrupted")
            except (SuperPointError, OSError) as error:
                statistics.stop_reasons.append(str(error))
        if not statistics.written_count:
            raise InputError(f"nothing was written: {statistics.incomplete_reason or 'the input has no frame'}")
        return output.commit(complete=not statistics.stop_reasons), statistics


def _needs_matcher(source: Source, options: ExtractionOptions) -> bool:
    has_tracks = options.tracks or options.publish_vins
    return has_tracks or source.sensors != "mono" or options.output_format is OutputFormat.COLMAP


def _build_pipeline(
    source: Source, calibration: RigCalibration, options: ExtractionOptions, statistics: RunStatistics
) -> Iterable[PipelineItem]:
    job_count = options.job_count or choose_job_count(options.extractor)
    extractor = FrameExtractor(options.extractor)
    if options.output_format is OutputFormat.COLMAP:
        frames = extractor.iter_frame_results(load_frames(source.iter_frames(), statistics), statistics, job_count)
        return iter_matched_pairs(frames, calibration.camera, options.matcher, source.frame_count, job_count)
    stages: list[Stage] = []
    if _needs_matcher(source, options):
        stages.append(MatchingStage(calibration, options.matcher))
    if options.publish_vins:
        stages.append(VinsStage(calibration))
    if options.publish_rgbd_image:
        if source.sensors == "mono":
            raise SettingError("publish_rgbd_image needs --stereo or --depth")
        stages.append(RgbdImageStage(calibration))
    if options.output_format is OutputFormat.TRAJECTORY:
        stages.append(OdometryStage(calibration, options.odometry))
    items = load_frames(source.iter_messages() if options.copy_topics else source.iter_frames(), statistics)
    return _apply_stages(stages, extractor.iter_results(items, statistics, job_count))


def _apply_stages(
    stages: list[Stage], items: Generator[PipelineItem, None, None]
) -> Generator[PipelineItem, None, None]:
    with closing(items):
        for item in items:
            if isinstance(item, FrameResult):
                for stage in stages:
                    item = stage(item)
            yield item


def _open_writer(path: Path, output_format: OutputFormat, source: Source, calibration: RigCalibration) -> FeatureWriter:
    if output_format is OutputFormat.HLOC:
        from superpoint_ros.io.writers.hloc import HlocWriter  # needs h5py

        return HlocWriter(path)
    if output_format is OutputFormat.COLMAP:
        return ColmapWriter(path, calibration.camera)
    if output_format is OutputFormat.TRAJECTORY:
        return TrajectoryWriter(path)
    return BagWriter(path, [source.topic, source.right_topic] if source.sensors == "stereo" else [source.topic])


def _write_items(
    items: Iterable[PipelineItem],
    writer: FeatureWriter,
    output: AtomicOutput,
    statistics: RunStatistics,
    on_frame: Callable[[], None],
) -> None:
    buffered_bytes = 0
    for item in items:
        if isinstance(item, PassthroughMessage):
            assert isinstance(writer, BagWriter)
            output.check_free_space(buffered_bytes + len(item.data))
            writer.write_passthrough(item)
            buffered_bytes = min(buffered_bytes + len(item.data), MAX_BUFFERED_BYTES)
        else:
            output.check_free_space(buffered_bytes + (0 if statistics.expects_poses else _estimate_bytes(item)))
            writer.write(item)
            statistics.record_result(item)
            buffered_bytes, output.is_recoverable = 0, statistics.written_count > 0
            on_frame()


def _estimate_bytes(result: FrameResult) -> int:
    """Return an upper bound of what a writer stores for `result`."""
    cameras = [features for features in (result.features, result.right_features) if features is not None]
    feature_bytes = sum(4 * features.descriptors.size + MAX_ROW_BYTES * len(features) for features in cameras)
    pair_bytes = sum(pair.indices.nbytes for pair in result.pairs.values())
    return feature_bytes + pair_bytes + sum(len(message.data) for message in result.messages)
