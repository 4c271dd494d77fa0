"""The `superpoint` command."""

import atexit
import gc
import io
import logging
import sys

import typer

from superpoint_ros.cli import models
from superpoint_ros.cli.bench import bench
from superpoint_ros.cli.compress import compress
from superpoint_ros.cli.demo import demo
from superpoint_ros.cli.doctor import doctor
from superpoint_ros.cli.evaluate import evaluate
from superpoint_ros.cli.extract import extract
from superpoint_ros.cli.show import show
from superpoint_ros.cli.signals import handle_signals
from superpoint_ros.cli.train import train
from superpoint_ros.errors import SuperPointError

app = typer.Typer(
    help="Learned keypoints and descriptors on a CPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("extract")(extract)
app.command("eval")(evaluate)
app.command("show")(show)
app.command("bench")(bench)
app.command("demo")(demo)
app.command("doctor")(doctor)
app.command("train")(train)
app.command("compress")(compress)
app.add_typer(models.app, name="models")


def main() -> None:
    """Run the command in `sys.argv`. A user's error prints one line, and a programming error its traceback."""
    logging.basicConfig(format="warning: %(message)s")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # file names need not be valid in the locale's encoding
    atexit.register(gc.freeze)  # skips the final collections, which take 0.4 s once Numba is loaded
    with handle_signals():
        try:
            app(prog_name="superpoint")
        except (SuperPointError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(1)
