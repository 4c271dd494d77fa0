"""`superpoint extract`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from superpoint_ros.cli import options
from superpoint_ros.cli.arguments import SensorArguments, open_input_source, with_sensor_arguments
from superpoint_ros.cli.signals import defer_signals
from superpoint_ros.errors import OutputError
from superpoint_ros.settings.nodes import MatcherNodeSettings
from superpoint_ros.settings.odometry import OdometrySettings

OUTPUT_HELP = "A directory for a ROS 2 bag, FILE.h5 for hloc, FILE.db for COLMAP, or FILE.tum for the camera's path."
BACKEND_SETTINGS = [
    setting for setting in MatcherNodeSettings.get_declarations() if setting.name.startswith("publish_")
]


@options.with_settings(options.FRONT_END_SETTINGS + options.ODOMETRY_SETTINGS + BACKEND_SETTINGS)
@with_sensor_arguments
def extract(
    path: options.Input,
    output: Annotated[Path, typer.Option("--output", "-o", help=OUTPUT_HELP)],
    settings: options.CommandSettings,
    sensors: SensorArguments,
    topic: options.Topic = "",
    tracks: Annotated[
        bool, typer.Option("--tracks", help="Add tracks to the bag, as --max-tracks, --stereo and --depth do.")
    ] = False,
    copy_topics: Annotated[bool, typer.Option("--copy-topics", help="Add the input bag's topics to the bag.")] = False,
    camera: options.CameraFile = None,
    fps: options.Fps = 20.0,
    job_count: Annotated[
        int, typer.Option("--jobs", min=0, max=256, help="Frames to extract at once. 0: one on each core.")
    ] = 0,
    force: options.Force = False,
) -> None:
    """Process every frame into a bag, an hloc file, a COLMAP database or a trajectory."""
    from superpoint_ros.adapters.vins import apply_vins_defaults
    from superpoint_ros.cli import terminal
    from superpoint_ros.offline.extraction import ExtractionOptions, OutputFormat, extract_features

    output_format = OutputFormat.from_path(output)
    is_bag, backends = output_format is OutputFormat.BAG, settings.get_group(MatcherNodeSettings)
    if not is_bag and (backends.publish_vins or backends.publish_rgbd_image):
        terminal.print_notes("the messages of publish_vins and publish_rgbd_image are written only to a bag")
    if not is_bag and (tracks or copy_topics):
        raise OutputError("--tracks and --copy-topics need a bag as the output: give -o a directory")
    if output_format is OutputFormat.TRAJECTORY:
        sensors = replace(sensors, required=True)
    extraction_options = ExtractionOptions(
        output_format,
        settings.extractor,
        apply_vins_defaults(settings.matcher) if backends.publish_vins else settings.matcher,
        settings.get_group(OdometrySettings),
        tracks=is_bag and (tracks or settings.matcher.max_tracks > 0),
        publish_vins=is_bag and backends.publish_vins,
        publish_rgbd_image=is_bag and backends.publish_rgbd_image,
        copy_topics=copy_topics,
        job_count=job_count,
    )
    with open_input_source(path, topic, settings, fps, camera, sensors) as source:
        if source.sensors != "mono" and output_format in (OutputFormat.HLOC, OutputFormat.COLMAP):
            raise OutputError(
                "--stereo and --depth need a bag or a .tum file as the output; --topic selects one camera"
            )
        destination = output_format.make_destination(output, force, [path, *source.list_files(), *settings.files])
        destination.check()
        terminal.print_source_notes(source)
        with defer_signals() as should_stop, terminal.show_progress("Extracting", source.frame_count) as advance:
            saved_path, statistics = extract_features(source, extraction_options, destination, advance, should_stop)
    print(f"{statistics.written_count} {'poses' if statistics.expects_poses else 'frames'} written to {saved_path}")
    if statistics.unpaired_count:
        terminal.print_notes(f"{statistics.unpaired_count} frames have no right or depth image, and so no 3-D points")
    terminal.exit_if_partial(saved_path, statistics.incomplete_reason)
