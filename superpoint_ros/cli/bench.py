"""`superpoint bench`."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from superpoint_ros.cli import options
from superpoint_ros.errors import require_extra

if TYPE_CHECKING:
    from superpoint_ros.bench.timing import Timing

FRAME_COUNT = 12


@options.with_settings(options.EXTRACTOR)
def bench(
    settings: options.CommandSettings,
    path: options.OptionalInput = None,
    topic: options.Topic = "",
    size: options.Size = "640x480",
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Also other sizes, keypoint counts, profiles, encodings and threads.")
    ] = False,
    original: Annotated[bool, typer.Option("--original", help="Also the original SuperPoint's network.")] = False,
    core: Annotated[
        bool, typer.Option("--core", help="Also the core alone, for each profile, type and layout.")
    ] = False,
    extract: Annotated[bool, typer.Option("--extract", help="Also the extract command, from bag to bag.")] = False,
    node: Annotated[
        list[int] | None,
        typer.Option(min=1, max=1000, metavar="HZ", help="Also the node over DDS, at this frame rate. Repeatable."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Time extraction and matching on this machine, beside OpenCV's ORB."""
    import cv2

    from superpoint_ros.bench.python import time_stages, time_sweep
    from superpoint_ros.cli import arguments, terminal
    from superpoint_ros.io.sources import loading

    image_size, extractor = arguments.parse_size(size), settings.extractor
    title = f"{size}, model {extractor.model}, {extractor.max_keypoints} keypoints, {extractor.threads} thread(s)"
    parts: dict[str, Callable[..., Iterator[Timing]]] = {title: time_stages}
    if sweep:
        parts["From message to features, with one thing changed"] = time_sweep
    if original:
        with require_extra("models"):
            from superpoint_ros.bench.original import time_original
        parts["The network alone, in FP32"] = time_original
    if core:
        from superpoint_ros.bench.core import time_core

        parts["The core alone"] = time_core
    if extract:
        from superpoint_ros.bench.extract import time_extract

        parts["From bag to bag, for each frame"] = time_extract
    if node:
        with require_extra("ros"):
            from superpoint_ros.bench.node import time_node
        parts["Latency over DDS"] = partial(time_node, rates=node)

    cv2.setNumThreads(extractor.threads)
    frames = loading.load_resized_frames(path, topic, FRAME_COUNT, image_size)
    if as_json:
        print(json.dumps([asdict(timing) for part in parts.values() for timing in part(frames, extractor)], indent=2))
        return
    for heading, part in parts.items():
        terminal.print_table(heading, _format_rows(list(part(frames, extractor))))


def _format_rows(timings: list["Timing"]) -> list[list[str]]:
    cells = [
        {"ms": t.ms, "ORB ms": t.orb_ms, "× ORB": t.ms / t.orb_ms, "preparation ms": t.preparation_ms, **t.figures}
        for t in timings
    ]
    columns = [name for name, value in cells[0].items() if value is not None]
    texts = (["" if row[name] is None else f"{row[name]:.2f}" for name in columns] for row in cells)
    return [["", *columns], *([timing.name, *row] for timing, row in zip(timings, texts, strict=True))]
