"""Turns command-line arguments into an input source. Libraries are imported late, so that `--help` stays fast."""

import functools
import inspect
import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from superpoint_ros.cli.options import Command, CommandSettings, replace_parameter
from superpoint_ros.errors import SettingError
from superpoint_ros.settings.nodes import MatcherNodeSettings, NodeSettings

if TYPE_CHECKING:
    from superpoint_ros.geometry.trajectory import Trajectory
    from superpoint_ros.io.sources import Source

MIN_SIDE = 16
_option: Callable[..., object] = functools.partial(typer.Option, rich_help_panel="Stereo and RGB-D", show_default=False)


@dataclass(frozen=True)
class SensorArguments:
    """The flags that select a second camera or depth. None leaves the value of `--params`, or the default.

    Attributes:
        required: Not a flag. The command needs metric scale, and uses whichever of the two the input has.
    """

    stereo: Annotated[bool, _option("--stereo", help="Use the input's right camera too.")] = False
    depth: Annotated[bool, _option("--depth", help="Use the input's registered depth too.")] = False
    right_topic: Annotated[str, _option("--right-topic", help="The right camera, if its name does not show it.")] = ""
    depth_topic: Annotated[str, _option("--depth-topic", help="The depth topic, listing or directory.")] = ""
    right_camera: Annotated[Path | None, _option("--right-camera", help="The right camera's calibration file.")] = None
    right_from_left: Annotated[
        str | None, _option("--right-from-left", help="A file with the 4×4 pose that maps left to right coordinates.")
    ] = None
    baseline: Annotated[float | None, _option("--baseline", help="Meters between parallel stereo cameras.")] = None
    depth_scale: Annotated[
        float | None, _option("--depth-scale", help="Counts per meter. Default: 1000 for topics, 5000 for TUM.")
    ] = None
    stereo_tolerance: Annotated[
        float | None,
        _option("--stereo-tolerance", min=0, max=1, help="Seconds between a pair's stamps. Default: 0.005."),
    ] = None
    depth_tolerance: Annotated[
        float | None, _option("--depth-tolerance", min=0, max=1, help="Seconds between image and depth. Default: 0.02.")
    ] = None
    required: bool = False


def with_sensor_arguments(command: Command) -> Command:
    """Replace the `sensors` parameter of `command` with a flag for each field of SensorArguments."""
    flags = [
        inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
        for field in fields(SensorArguments)
        if field.name != "required"
    ]

    @functools.wraps(command)
    def run(**arguments: object) -> None:
        values = {flag.name: arguments.pop(flag.name) for flag in flags}
        command(sensors=SensorArguments(**values), **arguments)  # type: ignore[arg-type]

    return replace_parameter(run, "sensors", flags)


def open_input_source(
    path: Path,
    topic: str = "",
    settings: CommandSettings | None = None,
    fps: float | None = None,
    camera: Path | None = None,
    sensors: SensorArguments | None = None,
) -> "closing[Source]":
    """Open the input `path` with the command's `--topic`, settings, `--fps`, `--camera` and sensor flags."""
    from superpoint_ros.io.sources import SourceOptions, open_source

    settings, sensors = settings or CommandSettings(), sensors or SensorArguments()
    flags = {name: value for name, value in vars(sensors).items() if value is not None}
    rig = settings.rig.with_changes({name: flags[name] for name in flags.keys() & settings.rig.get_names()})
    use_stereo = sensors.stereo or bool(sensors.right_topic)
    use_depth = sensors.depth or bool(sensors.depth_topic)
    if use_stereo and use_depth:
        raise SettingError("choose either stereo (--stereo, --right-topic) or depth (--depth, --depth-topic)")
    options = SourceOptions(
        topic=topic,
        fps=fps or SourceOptions.fps,
        image_geometry=rig.image_geometry,
        camera_file=camera,
        right_camera_file=sensors.right_camera,
        sensors="stereo" if use_stereo else "depth" if use_depth else "auto" if sensors.required else "mono",
        right_topic=sensors.right_topic,
        depth_topic=sensors.depth_topic,
        depth_scale=rig.depth_scale,
        baseline=rig.baseline,
        right_from_left=rig.right_from_left,
        stereo_tolerance=flags.get("stereo_tolerance", settings.get_group(NodeSettings).stereo_tolerance),
        depth_tolerance=flags.get("depth_tolerance", settings.get_group(MatcherNodeSettings).depth_tolerance),
    )
    return closing(open_source(path, options))


def load_ground_truth(source: "Source", file_or_topic: str, body_from_camera: str) -> "Trajectory | None":
    """Return the poses of `--ground-truth`, or else the input's own, moved by the pose file `body_from_camera`."""
    from superpoint_ros.geometry.pose import load_pose
    from superpoint_ros.io.trajectory_files import read_trajectory

    trajectory: Trajectory | None
    if Path(file_or_topic).is_file():
        trajectory = read_trajectory(Path(file_or_topic), source.stamps)
    else:
        trajectory = source.read_poses(file_or_topic) if file_or_topic else source.load_ground_truth()
    return trajectory.apply_extrinsics(load_pose(body_from_camera)) if trajectory and body_from_camera else trajectory


def parse_size(text: str) -> tuple[int, int]:
    """Return (width, height) from `text` such as "640x480"."""
    from superpoint_ros.images import check_size

    if not (match := re.fullmatch(r"(\d+)[xX×](\d+)", text)) or min(int(match[1]), int(match[2])) < MIN_SIDE:
        raise SettingError(f"expected a size like 640x480, of at least {MIN_SIDE} pixels per side, not {text!r}")
    check_size(int(match[1]), int(match[2]))
    return int(match[1]), int(match[2])
