"""Tables, progress and exit statuses."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import typer
from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Table

if TYPE_CHECKING:
    from superpoint_ros.io.sources import Source

EXIT_PARTIAL = 3
PIPED_WIDTH = 200
LOG_INTERVAL_SECONDS = 60


def print_table(title: str, rows: list[list[str]]) -> None:
    """Print `rows` under `title`. The first row holds the headings."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, heading in enumerate(rows[0]):
        table.add_column(heading.replace("_", " "), justify="right" if index else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else PIPED_WIDTH)
    console.print(title, table)


def _make_progress_bar(count_column: ProgressColumn) -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), count_column, TimeRemainingColumn()
    return Progress(*columns, console=Console(stderr=True), refresh_per_second=2)


@contextmanager
def show_progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar of `total` steps, or 0 if unknown, and yield a function that counts one."""
    with _make_progress_bar(MofNCompleteColumn()) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total or None))


@contextmanager
def show_training_progress(title: str) -> Iterator[Callable[[float, float], None]]:
    """Yield a function of the completed fraction and the loss. It updates a bar, or logs a line each minute."""
    with _make_progress_bar(TaskProgressColumn()) as bar:
        task, log_time = bar.add_task(title, total=1), -math.inf

        def on_step(fraction: float, loss: float) -> None:
            nonlocal log_time
            bar.update(task, completed=fraction, description=f"{title}, loss {loss:.2f}")
            if not bar.console.is_terminal and time.monotonic() > log_time + LOG_INTERVAL_SECONDS:
                log_time = time.monotonic()
                print(f"{title}: {fraction:.0%}, loss {loss:.2f}", file=sys.stderr)

        yield on_step


def print_notes(*notes: str) -> None:
    """Print each non-empty note to standard error."""
    for note in filter(None, notes):
        print(f"note: {note}", file=sys.stderr)


def print_source_notes(source: "Source") -> None:
    """Say which sensors of the input are unused, and which depth scale applies."""
    depth_note = f"depth_scale is {source.depth_scale:g} counts per meter" if source.sensors == "depth" else ""
    print_notes(source.describe_unused_sensors(), depth_note)


def exit_if_partial(subject: object, incomplete_reason: str) -> None:
    """If there is an `incomplete_reason`, print it and exit with EXIT_PARTIAL."""
    if incomplete_reason:
        print(f"error: {subject} is partial: {incomplete_reason}", file=sys.stderr)
        raise typer.Exit(EXIT_PARTIAL)
