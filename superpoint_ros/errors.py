"""Errors whose message is meant for the user. Any other exception is a programming error."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from superpoint_ros.extras import EXTRAS


class SuperPointError(ValueError):
    """The base class of the errors that a user's input or installation can cause."""


class SettingError(SuperPointError):
    """An unknown setting, or an invalid value."""


class ModelError(SuperPointError):
    """A model that cannot be found, loaded or run."""


class ImageError(SuperPointError):
    """An image or mask with an invalid shape, type or size."""


class InputError(SuperPointError):
    """A file, directory or message that cannot be read."""


class OutputError(SuperPointError):
    """An output that cannot or must not be written."""


class MissingExtraError(SuperPointError, ImportError):
    """A missing optional dependency."""


def format_install_command(extra: str) -> str:
    """Return a shell command that installs `extra` for this interpreter, from any directory.

    It pins NumPy, because a robot's OpenCV and ROS packages are built against the installed version.
    """
    from importlib.metadata import version  # takes 20 ms

    return shlex.join([sys.executable, "-m", "pip", "install", *EXTRAS[extra], f"numpy=={version('numpy')}"])


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into a MissingExtraError that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        alternative = "source a ROS 2 distribution, or " if extra == "ros" else ""
        advice = f"{alternative}run {format_install_command(extra)}"
        raise MissingExtraError(f"this needs {error.name}, of the extra '{extra}': {advice}") from error
