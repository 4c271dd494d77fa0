"""`superpoint show`."""

from contextlib import ExitStack, closing
from enum import Enum
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from superpoint_ros.cli import options
from superpoint_ros.cli.arguments import SensorArguments, open_input_source, with_sensor_arguments
from superpoint_ros.cli.signals import defer_signals
from superpoint_ros.errors import SettingError

TRACK_HISTORY_FRAMES = 20


class Subject(str, Enum):
    """What to draw."""

    KEYPOINTS = "keypoints"
    MATCHES = "matches"
    TRACKS = "tracks"
    POINTS = "points"


@options.with_settings(options.FRONT_END_SETTINGS)
@with_sensor_arguments
def show(
    paths: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="A bag, a video or a directory; or images, in order.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="An image (.png, .jpg, .webp) or a video (.mp4, .avi).")
    ],
    settings: options.CommandSettings,
    sensors: SensorArguments,
    subject: Annotated[
        Subject | None,
        typer.Option(
            "--draw",
            help="Matches are between consecutive frames or, with --stereo, between the cameras. "
            "Default: keypoints, or points with --stereo or --depth.",
        ),
    ] = None,
    start: Annotated[
        int, typer.Option(min=0, help="Frames to skip. An image of tracks follows them for 20 frames.")
    ] = 0,
    topic: options.Topic = "",
    camera: options.CameraFile = None,
    fps: Annotated[float, typer.Option(min=0.1, max=1000, help="The video's frame rate.")] = 20.0,
    force: options.Force = False,
) -> None:
    """Draw keypoints, matches, tracks or 3-D points to an image or a video."""
    from superpoint_ros.cli import terminal
    from superpoint_ros.io.atomic_output import AtomicOutput, Destination
    from superpoint_ros.io.sources.loading import LoadStatistics, load_frames
    from superpoint_ros.offline import visualization
    from superpoint_ros.offline.frame_extractor import FrameExtractor
    from superpoint_ros.offline.pipeline import iter_in_background
    from superpoint_ros.offline.stages import RigCalibration

    is_video, statistics = visualization.is_video(output), LoadStatistics()
    with ExitStack() as resources:
        sources = [
            resources.enter_context(open_input_source(path, topic, settings, camera=camera, sensors=sensors))
            for path in paths
        ]
        subject = _choose_subject(subject, sources[0].sensors)
        max_frames = None if is_video else _count_frames_for_image(subject, sources[0].sensors)
        inputs = [*paths, *settings.files, *(file for source in sources for file in source.list_files())]
        staged = resources.enter_context(AtomicOutput(Destination(output, force, inputs)))
        terminal.print_source_notes(sources[0])
        calibration = RigCalibration(None) if subject is Subject.KEYPOINTS else RigCalibration.from_source(sources[0])
        frames = islice(chain.from_iterable(source.iter_frames() for source in sources), start, None)
        results = FrameExtractor(settings.extractor).iter_frame_results(
            islice(load_frames(frames, statistics), max_frames), statistics
        )
        drawings = visualization.draw_frames(results, subject.value, calibration, settings.matcher)
        frame_count = max_frames or max(sum(source.frame_count for source in sources) - start, 0)
        with (
            defer_signals() as should_stop,
            terminal.show_progress("Drawing", frame_count) as advance,
            closing(iter_in_background(drawings, should_stop)) as background_drawings,
        ):
            visualization.save_drawings(background_drawings, staged, fps, statistics, advance)
            saved_path = staged.commit(complete=not statistics.stop_reasons)
    print(f"Saved {saved_path}")
    terminal.exit_if_partial(saved_path, statistics.incomplete_reason)


def _choose_subject(subject: Subject | None, sensors: str) -> Subject:
    if subject is Subject.POINTS and sensors == "mono":
        raise SettingError("--draw points needs --stereo or --depth")
    return subject or (Subject.KEYPOINTS if sensors == "mono" else Subject.POINTS)


def _count_frames_for_image(subject: Subject, sensors: str) -> int:
    if subject is Subject.TRACKS:
        return TRACK_HISTORY_FRAMES
    return 2 if subject is Subject.MATCHES and sensors != "stereo" else 1
