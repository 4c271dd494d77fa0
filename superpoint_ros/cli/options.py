"""Options that commands share, among them a flag for each setting."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

import typer

from superpoint_ros.settings.base import Group, Setting
from superpoint_ros.settings.extractor import ExtractorSettings
from superpoint_ros.settings.matcher import MatcherSettings, RigSettings
from superpoint_ros.settings.odometry import OdometrySettings

Command = Callable[..., None]

Input = Annotated[Path, typer.Argument(metavar="INPUT", help="A bag, a video, an image or a directory of images.")]
OptionalInput = Annotated[
    Path | None, typer.Argument(metavar="[INPUT]", help="A bag, a video or images. By default, a generated scene.")
]
Topic = Annotated[str, typer.Option(help="The image topic, or a data set's camera, where there are several.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an existing output.")]
CameraFile = Annotated[Path | None, typer.Option("--camera", help="A calibration file, instead of the input's.")]
Size = Annotated[str, typer.Option(help="Width x height.")]
TrainingThreads = Annotated[int, typer.Option("--threads", min=1, help="More than one helps only on idle cores.")]
Fps = Annotated[float, typer.Option(min=0.001, max=1e6, help="The frame rate of images that have no times.")]

EXTRACTOR = ExtractorSettings.get_declarations()
FRONT_END_SETTINGS = [
    *EXTRACTOR,
    *MatcherSettings.get_declarations(),
    *(setting for setting in RigSettings.get_declarations() if setting.name == "image_geometry"),
]
ODOMETRY_SETTINGS = OdometrySettings.get_declarations()
SENSOR_SETTING_NAMES = [*RigSettings.get_names(), "stereo_tolerance", "depth_tolerance"]  # flags in arguments.py
HELP_PANEL = "Settings, as for the nodes"


class CommandSettings:
    """The settings of one command, by group.

    Attributes:
        files: The files that the settings name or came from, which an output must never replace.
    """

    def __init__(self, values: Mapping[str, object] | None = None, parameter_file: Path | None = None) -> None:
        self._values = values or {}
        self.extractor = self.get_group(ExtractorSettings)
        self.matcher = self.get_group(MatcherSettings)
        self.rig = self.get_group(RigSettings)
        names = self.extractor.model, self.extractor.mask, self.rig.right_from_left, parameter_file
        self.files = [Path(path) for name in names if name and os.path.isfile(path := os.path.expanduser(name))]

    def get_group(self, group: type[Group]) -> Group:
        """Return the values of any settings group."""
        return group.from_mapping(self._values)


def with_settings(declarations: list[Setting]) -> Callable[[Command], Command]:
    """Replace a command's `settings` parameter with --params and a flag for each of `declarations`.

    The command receives CommandSettings, in which the flags override the file.
    """
    flags = [_make_flag("params", Path, "A node's YAML parameter file.")]
    flags += [_make_flag(setting.name, type(setting.default), _format_help(setting)) for setting in declarations]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(params: Path | None, **arguments: object) -> None:
            values = {}
            if params:
                from superpoint_ros.io.parameter_file import read_parameter_file

                values = read_parameter_file(params, [setting.name for setting in declarations] + SENSOR_SETTING_NAMES)
            for setting in declarations:
                if (value := arguments.pop(setting.name)) is not None:
                    values[setting.name] = setting.validate_value(value)
            command(settings=CommandSettings(values, params), **arguments)

        return replace_parameter(run, "settings", flags)

    return decorate


def replace_parameter(wrapper: Command, name: str, flags: list[inspect.Parameter]) -> Command:
    """Make Typer see `flags` instead of the parameter `name` of the command that `wrapper` wraps."""
    parameters = [parameter for parameter in inspect.signature(wrapper).parameters.values() if parameter.name != name]
    wrapper.__signature__ = inspect.Signature(parameters + flags)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters + flags}
    return wrapper


def _make_flag(name: str, value_type: type, help_text: str) -> inspect.Parameter:
    option = typer.Option(help=help_text, rich_help_panel=HELP_PANEL, show_default=False)
    annotation = Annotated[value_type | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _format_help(setting: Setting) -> str:
    choices = f" One of {setting.allowed}." if setting.choices else ""
    return setting.help + choices + (f" Default: {setting.default}." if setting.default != "" else "")
